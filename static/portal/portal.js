// Keeps a page live. Everything works without this file, by reloading.

const signal = (name) => document.body.dispatchEvent(new Event(name));

// The latest summary of the cluster: the parts of the page that all of its projects share.
let summary;

function fill(element, html) {
  if (html !== undefined && element.innerHTML !== html) element.innerHTML = html;
}

function applySummary(root) {
  if (!summary) return;
  for (const part of root.querySelectorAll("[data-part]")) fill(part, summary.parts[part.dataset.part]);
  for (const card of root.querySelectorAll("[data-outlook]")) {
    const shared = summary.outlooks[card.dataset.outlook], own = card.querySelector("template");
    if (!shared) continue;
    // The same order as in `ProductCard.outlook`.
    const shortage = own && { html: own.innerHTML, button: own.dataset.button };
    const { html, button } = shared.hold ?? shortage ?? shared.availability;
    fill(card.firstElementChild, html);
    const launch = root.querySelector(`#launch-${card.dataset.outlook}`);
    if (launch) launch.firstChild.data = button;
  }
}

function follow(route) {
  const offline = document.getElementById("offline");
  const wanted = () => `${route}?summary${document.querySelector("[data-needs-capacity]") ? "&capacity" : ""}`;
  let source, url, warning, retry;

  function connect() {
    source?.close();
    clearTimeout(retry);
    [url, summary] = [wanted(), null];
    // A browser allows few connections to a host, so a hidden tab closes its stream.
    if (document.hidden) return;
    source = new EventSource(url);
    source.onmessage = () => {
      clearTimeout(warning);
      warning = null;
      offline.hidden = true;
      signal("portal:changed");
    };
    source.addEventListener("summary", ({ data }) => {
      summary = JSON.parse(data);
      applySummary(document);
    });
    source.onerror = () => {
      summary = null;
      warning ??= setTimeout(() => (offline.hidden = false), 4000);
      if (source.readyState === EventSource.CLOSED) retry = setTimeout(connect, 5000);
    };
  }

  document.addEventListener("visibilitychange", connect);
  document.body.addEventListener("htmx:afterRequest", () => wanted() === url || connect());
  document.body.addEventListener("htmx:responseError", () => (offline.hidden = false));
  connect();
}

// Replace a live region only if it has changed, and keep what the reader has opened or scrolled.
document.addEventListener("htmx:oobBeforeSwap", ({ detail }) => {
  const current = detail.target;
  const next = detail.fragment.firstElementChild;
  // The region may have been rendered before the latest summary was made.
  applySummary(next);
  for (const open of current.querySelectorAll("details[open][id]")) {
    next.querySelector(`#${open.id}`)?.setAttribute("open", "");
  }
  if (next.innerHTML === current.innerHTML && next.dataset.run === current.dataset.run) {
    detail.shouldSwap = false;
    return;
  }
  const log = current.querySelector(".log");
  const atEnd = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  const top = atEnd ? Number.MAX_SAFE_INTEGER : log.scrollTop;
  queueMicrotask(() => document.querySelector(`#${current.id} .log`)?.scrollTo(0, top));
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  // A browser would send a date that is only partly typed as no date at all.
  const unreadable = [...form.elements].find((field) => field.validity?.badInput);
  if (unreadable) {
    unreadable.reportValidity();
    return event.preventDefault();
  }
  // Ignore a double click: the browser shows only the second response, and a new token is in the
  // first.
  if (form.dataset.sent) return event.preventDefault();
  form.dataset.sent = "yes";
  setTimeout(() => delete form.dataset.sent, 2000);
});

// A button with `data-copy` copies the text of the element that has this id.
document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.firstChild.data = "Copied";
  } catch {
    // There is no clipboard without HTTPS.
    getSelection().selectAllChildren(source);
    button.firstChild.data = "Selected";
  }
  setTimeout(() => (button.firstChild.data = "Copy"), 2000);
});

document.addEventListener("DOMContentLoaded", () => {
  document.querySelector("[aria-invalid=true]")?.focus();
  const live = document.querySelector("[data-stream]");
  if (live) follow(live.dataset.stream);
});

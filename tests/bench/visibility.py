"""From a change in the cluster until the workload's page, open in Chromium, shows it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

from playwright.sync_api import Page, sync_playwright

from portal.sandbox.nodes.kubelet import MANUAL
from tests.bench.machines import WHOLE, set_readiness
from tests.bench.portal import Portal
from tests.bench.report import Figure
from tests.bench.timing import p95, rest
from tests.support.web import chromium

WARM_UP, CHANGES = 2, 40
TARGET_MS = 150

_EXPECT = """selector => {
  window.shown = new Promise((resolve, reject) => {
    if (document.querySelector(selector)) reject(new Error(`${selector} is there already`));
    setTimeout(() => reject(new Error(`${selector} never appeared`)), 30_000);
    new MutationObserver((_, observer) => {
      if (!document.querySelector(selector)) return;
      resolve(Date.now());
      observer.disconnect();
    }).observe(document.body, { subtree: true, childList: true, attributes: true });
  });
}"""


def measure(portal: Portal) -> list[Figure]:
    workload = portal.launch("watched", product=WHOLE)
    portal.await_state(workload, "running")
    rounds = range(WARM_UP + CHANGES)
    with sync_playwright() as playwright, chromium.launch(playwright) as browser:
        page = browser.new_page()
        _open(page, portal, f"/workloads/{workload}/")
        deletions = [_delete(page, portal) for _ in rounds][WARM_UP:]
        with _by_hand(portal):
            flips = [_flip(page, portal, ready=n % 2 == 1) for n in rounds][WARM_UP:]
    portal.release(workload)

    return [
        Figure.of("Pod deleted until shown, median", median, deletions),
        Figure.of("Pod deleted until shown, p95", p95, deletions, target=TARGET_MS),
        Figure.of("Readiness changed until shown, p95", p95, flips, target=TARGET_MS),
    ]


def _open(page: Page, portal: Portal, path: str) -> None:
    page.goto(portal.url + path)
    page.fill("[name=login]", "tenant")
    page.fill("[name=password]", portal.users["tenant"]["password"])
    page.press("[name=password]", "Enter")
    page.wait_for_selector("#status .state.running")


@contextmanager
def _by_hand(portal: Portal) -> Iterator[None]:
    """The simulated nodes leave the project's pods alone."""
    namespace = f"/api/v1/namespaces/{portal.namespace}"
    portal.kube.patch(namespace, {"metadata": {"annotations": {MANUAL: "true"}}})
    yield
    portal.kube.patch(namespace, {"metadata": {"annotations": {MANUAL: None}}})


def _delete(page: Page, portal: Portal) -> float:
    pod = _pod(portal)
    # Or its replacement could be ready before there was anything to show.
    with _by_hand(portal):
        delay = _until_shown(page, "pending", lambda: portal.kube.delete(pod, gracePeriodSeconds=0))
    page.wait_for_selector("#status .state.running")
    return delay


def _flip(page: Page, portal: Portal, *, ready: bool) -> float:
    pod, state = _pod(portal), "running" if ready else "pending"
    return _until_shown(page, state, lambda: set_readiness(portal.kube, pod, ready=ready))


def _pod(portal: Portal) -> str:
    pods = f"/api/v1/namespaces/{portal.namespace}/pods"
    (found,) = portal.kube.get(pods, labelSelector="app.kubernetes.io/name=watched")["items"]
    return f"{pods}/{found['metadata']['name']}"


def _until_shown(page: Page, state: str, change: Callable[[], object]) -> float:
    """Milliseconds by the machine's wall clock, which Python and Chromium share."""
    page.evaluate(_EXPECT, f"#status .state.{state}")
    rest()
    sent = time.time() * 1000
    change()
    return page.evaluate("window.shown") - sent

"""From a change in the cluster until the workload's page, open in Chromium, shows it."""

import time
from statistics import median

from playwright.sync_api import Page, sync_playwright

from portal.sandbox.kubeapi import KubeApi
from portal.sandbox.nodes.kubelet import MANUAL
from tests.bench.portal import Portal
from tests.bench.report import Figure
from tests.bench.timing import p95, rest
from tests.support import chromium

WARM_UP, CHANGES = 4, 60
TARGET_MS = 250

_STRATEGIC_PATCH = "application/strategic-merge-patch+json"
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
    workload = portal.launch("watched")
    portal.await_state(workload, "running")
    pods = f"/api/v1/namespaces/{portal.namespace}/pods"
    (found,) = portal.kube.get(pods, labelSelector="app.kubernetes.io/name=watched")["items"]
    pod = f"{pods}/{found['metadata']['name']}"

    portal.kube.patch(pod, {"metadata": {"annotations": {MANUAL: "true"}}})
    with sync_playwright() as playwright, chromium.launch(playwright) as browser:
        page = browser.new_page()
        _open(page, portal, f"/workloads/{workload}/")
        delays = [_flip(page, portal.kube, pod, ready=n % 2 == 1) for n in range(WARM_UP + CHANGES)]
    portal.kube.patch(pod, {"metadata": {"annotations": {MANUAL: None}}})
    portal.release(workload)

    return [
        Figure.of("Cluster change until shown, median", median, delays[WARM_UP:]),
        Figure.of("Cluster change until shown, p95", p95, delays[WARM_UP:], target=TARGET_MS),
    ]


def _open(page: Page, portal: Portal, path: str) -> None:
    page.goto(portal.url + path)
    page.fill("[name=login]", "tenant")
    page.fill("[name=password]", portal.users["tenant"]["password"])
    page.press("[name=password]", "Enter")
    page.wait_for_selector("#status .state.running")


def _flip(page: Page, kube: KubeApi, pod: str, *, ready: bool) -> float:
    """Milliseconds by the machine's wall clock, which Python and Chromium share."""
    page.evaluate(_EXPECT, f"#status .state.{'running' if ready else 'pending'}")
    change = {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}}
    rest()
    sent = time.time() * 1000
    kube.patch(f"{pod}/status", change, _STRATEGIC_PATCH)
    return page.evaluate("window.shown") - sent

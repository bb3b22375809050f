"""Time from a watcher's start until it has caught up with the changes made while none ran."""

import time
from datetime import UTC, datetime

from portal.sandbox.nodes.kubelet import MANUAL
from tests.bench.machines import set_readiness
from tests.bench.portal import Portal
from tests.bench.report import Figure
from tests.bench.scale.fleet import Fleet, slug_of
from tests.support.waiting import eventually

ROUNDS = 3
TARGET_MS = 5_000
#: So many projects, spread over the fleet, have a pod that stops being ready.
_CHANGED = 10


def measure(portal: Portal, fleet: Fleet) -> list[Figure]:
    slugs = map(slug_of, range(0, fleet.projects, fleet.projects // _CHANGED))
    pods = [_take_over_a_pod(portal, slug) for slug in slugs]
    delays = [_restart(portal, pods, ready=number % 2 == 1) for number in range(ROUNDS)]
    return [Figure.of("Watcher started until true again, slowest", max, delays, TARGET_MS)]


def _take_over_a_pod(portal: Portal, slug: str) -> str:
    namespace = portal.call("GET", f"projects/{slug}/", user="operator")["namespace"]
    pods = f"/api/v1/namespaces/{namespace}/pods"
    pod = f"{pods}/{portal.kube.get(pods)['items'][0]['metadata']['name']}"
    portal.kube.patch(pod, {"metadata": {"annotations": {MANUAL: "true"}}})
    return pod


def _restart(portal: Portal, pods: list[str], *, ready: bool) -> float:
    with portal.sandbox.children["watcher"].stopped():
        for pod in pods:
            set_readiness(portal.kube, pod, ready=ready)
        began = datetime.now(UTC)

    def observed_at() -> datetime:
        time.sleep(0.1)
        (workload,) = portal.listed(project=slug_of(0), state="running", page_size=1)
        return datetime.fromisoformat(workload["observed_at"])

    eventually(lambda: observed_at() > began, timeout=120)
    delay = (datetime.now(UTC) - began).total_seconds() * 1000
    pending = portal.listed("operator", state="pending")
    if len(pending) != (0 if ready else len(pods)):
        raise RuntimeError(f"The watcher reported a snapshot with {len(pending)} pending.")
    return delay

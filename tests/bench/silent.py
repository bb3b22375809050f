"""How much a cluster that goes silent during a burst delays a launch on another cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from gpu.clusterconfig import rbac
from tests.bench.machines import WHOLE
from tests.bench.portal import Portal
from tests.bench.report import Figure
from tests.bench.timing import timed
from tests.support.servers.proxy import FaultProxy
from tests.support.waiting import eventually

SILENT = "silent"
#: Twice as many launches as a worker has threads.
BURST, ROUNDS = 32, 3


def measure(portal: Portal) -> list[Figure]:
    usual: list[float] = []
    delayed: list[float] = []
    with _second_cluster(portal) as proxy:
        for _ in range(ROUNDS):
            _time_a_launch(portal, usual)
            proxy.hang("*", "", times=None)
            burst = [
                portal.launch(f"stuck-{number}", project=SILENT, product=SILENT)
                for number in range(BURST)
            ]
            _time_a_launch(portal, delayed)
            portal.call("POST", "workloads/bulk/", {"action": "release", "ids": burst})
            proxy.clear()
            for workload in burst:
                portal.await_state(workload, "released")
            # A launch that runs shows that the portal is in touch with the cluster again.
            _time_a_launch(portal, [], project=SILENT, product=SILENT)
    added = max(delayed) - median(usual)
    return [
        Figure.of("A launch, median", median, usual),
        Figure.of("The same while another cluster is silent, median", median, delayed),
        Figure("The longest delay that the silent cluster caused", added, "ms", target=1000),
    ]


def _time_a_launch(portal: Portal, samples: list[float], **fields: object) -> None:
    with timed(samples):
        workload = portal.launch("timed", **{"product": WHOLE} | fields)
        portal.await_state(workload, "running")
    portal.release(workload)


@contextmanager
def _second_cluster(portal: Portal) -> Iterator[FaultProxy]:
    """Register the same API server again, behind a proxy, with a product and a project."""

    def add(path: str, **body: object) -> None:
        portal.call("POST", path, body, "operator")

    with FaultProxy(portal.sandbox.cluster()) as proxy:
        named = {"slug": SILENT, "name": SILENT}
        token = portal.kube.token_for(rbac.NAMESPACE, rbac.NAME)
        access = {"ca_certificate": proxy.ca_file.read_text(), "credentials": token}
        add("clusters/", **named, server=proxy.url, **access)
        whole = portal.call("GET", f"products/{WHOLE}/", user="operator")
        same = {name: whole[name] for name in ("backend", "settings", "gpu_model", "memory_mib")}
        add("products/", **named, cluster=SILENT, **same)
        add("projects/", **named, cluster=SILENT)
        add(f"projects/{SILENT}/members/", user="tenant", role="member")
        add("grants/", project=SILENT, product=SILENT, count=BURST)
        eventually(lambda: not portal.call("GET", f"projects/{SILENT}/")["stale"])
        _time_a_launch(portal, [], project=SILENT, product=SILENT)
        yield proxy
        # A new address clears the credentials, so the watcher leaves the cluster alone.
        portal.call("PATCH", f"clusters/{SILENT}/", {"server": f"{proxy.url}/gone"}, "operator")

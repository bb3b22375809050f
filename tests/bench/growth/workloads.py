"""The portal with 2,000 live workloads, and with 10,000."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from portal.sandbox.serving import LoopbackServer, RequestHandler
from tests.bench.growth.site import Site
from tests.bench.machines import WHOLE
from tests.bench.report import Figure

SIZES = (2_000, 10_000)
_OBSERVED_SINCE = """
    SELECT error = '' AND observed_at > %s FROM gpu_clusterstatus
    JOIN gpu_cluster ON id = cluster_id WHERE slug = 'bare'
"""
_COPIES = "gpu_workload WHERE name LIKE 'copy-%%'"
_RUNNING_AND_CHARGED = f"""
    SELECT count(*) FROM {_COPIES} AND state = 'running'
        AND run_id IN (SELECT run_id FROM gpu_hold WHERE ended_at IS NULL)
"""
_LOGS_SAVED = f"""
    SELECT count(*) = %s FROM {_COPIES}
        AND run_id IN (SELECT run_id FROM gpu_workerlog WHERE size > 0)
"""


def measure() -> list[Figure]:
    with Site.started() as site:
        return figures(site, SIZES)


def figures(site: Site, sizes: Sequence[int]) -> list[Figure]:
    original = site.portal.launch("original", product=WHOLE)
    site.portal.await_state(original, "running")
    empty, found, costs = site.cost_at_rest(seconds=5), [], []
    with _kubelet(site) as port:
        for size in sizes:
            print(f"Growing to {size} workloads", file=sys.stderr)
            with site.watcher.stopped():
                site.fill("grow_workloads", original, size, port)
            site.await_true(_LOGS_SAVED, size)
            site.await_true(_OBSERVED_SINCE, datetime.now(UTC))
            costs.append(cost := site.cost_at_rest())
            seconds = restart(site)
            if (running := site.value(_RUNNING_AND_CHARGED)) != size:
                raise RuntimeError(f"Only {running} of {size} are shown running, and charged.")
            each = (cost.megabytes - empty.megabytes) / size * 1000
            found += [
                Figure(f"{size:,} live: the watcher's memory", cost.megabytes, "MB"),
                Figure(f"{size:,} live: of that, for each workload", each, "kB"),
                Figure(f"{size:,} live: the watcher at rest", cost.percent, "% of a core"),
                Figure(
                    f"{size:,} live: the rest, with PostgreSQL", cost.others_percent, "% of a core"
                ),
                Figure(f"{size:,} live: watcher started until true again", seconds, "s"),
            ]
    (small, *_, large), growth = costs, sizes[-1] / sizes[0]
    cpu = (large.percent + large.others_percent) / (small.percent + small.others_percent)
    return [
        *found,
        Figure("Growth of memory", large.megabytes / small.megabytes, "times", target=growth),
        Figure("Growth of all that CPU", cpu, "times", target=growth),
    ]


def restart(site: Site) -> float:
    with site.watcher.stopped():
        began, clock = datetime.now(UTC), time.monotonic()
    site.await_true(_OBSERVED_SINCE, began, pause=0.05)
    return time.monotonic() - clock


@contextmanager
def _kubelet(site: Site) -> Iterator[int]:
    """Serve the same line as the log of every pod. Yield the port."""
    line = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z Listening\n".encode()

    class Logs(RequestHandler):
        def respond(self) -> None:
            self.reply(200, line, {"Content-Type": "text/plain"})

    with LoopbackServer(0, Logs, site.portal.sandbox.certificates().server_context()) as server:
        server.serve_in_background(poll_interval=0.1)
        try:
            yield server.port
        finally:
            server.shutdown()

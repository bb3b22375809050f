"""The measures that need a large installation, which takes minutes to build."""

import sys

from tests.bench.portal import Portal
from tests.bench.report import Figure
from tests.bench.scale import history, idle, open_pages, pages, restart
from tests.bench.scale.fleet import Fleet

PROJECTS, PAST_WORKLOADS = 500, 200_000


def measure(portal: Portal) -> list[Figure]:
    fleet, timings = Fleet(portal), []
    for part in (10, 1):
        print(f"Growing to {PROJECTS // part} projects", file=sys.stderr)
        fleet.grow_to(PROJECTS // part)
        history.grow_to(portal, PAST_WORKLOADS // part)
        timings.append(pages.measure(portal, pages.ROUNDS if part == 1 else pages.SMALL_ROUNDS))
    print(pages.table(*timings), end="\n\n", flush=True)
    return [
        *pages.figures(*timings),
        *open_pages.measure(portal),
        *idle.measure(portal),
        *restart.measure(portal, fleet),
        *open_pages.measure_pause(portal),
    ]

"""One launch through the portal, against the same launch by a bare client."""

from contextlib import closing
from statistics import median

from tests.bench.floor import BareClient, rehomed
from tests.bench.portal import POLL_PAUSE, Portal
from tests.bench.report import Figure
from tests.bench.timing import timed

WARM_UP, ROUNDS = 5, 20
TARGET_RATIO = 4


def measure(portal: Portal) -> list[Figure]:
    # The project's quota is sure to be in force, and so fit to copy, once something has run.
    _through_portal(portal, "first", [])
    floor_times: list[float] = []
    portal_times: list[float] = []
    with closing(BareClient(portal.kube, twin_of=portal.namespace)) as bare:
        # Turn and turn about, so that whatever else the machine is doing slows both.
        for number in range(WARM_UP + ROUNDS):
            name = f"launch-{number}"
            objects = rehomed(portal.preview(name))
            with portal.looking_away(), timed(floor_times):
                bare.launch(objects)
            bare.release(objects)
            _through_portal(portal, name, portal_times)

    floor, ours = floor_times[WARM_UP:], portal_times[WARM_UP:]
    polled = f"polled {POLL_PAUSE * 1000:g} ms after each answer"
    return [
        Figure.of("Floor: create until a watch sees the pod ready, median", median, floor),
        Figure.of(f"Portal: POST until running ({polled}), median", median, ours),
        Figure("Portal over floor", median(ours) / median(floor), "times", target=TARGET_RATIO),
    ]


def _through_portal(portal: Portal, name: str, samples: list[float]) -> None:
    with timed(samples):
        workload = portal.launch(name)
        portal.await_state(workload, "running")
    portal.release(workload)

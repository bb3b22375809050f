"""Launches through the portal, against the same launches by a bare client and by the peer."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from statistics import median

from tests.bench.floor import BareClient, Launch, TwinNamespace, rehomed
from tests.bench.machines import SLICE, WHOLE, add_room_for
from tests.bench.peer import hub as peer
from tests.bench.portal import BURST, PATIENCE, PROJECT, Portal
from tests.bench.report import Figure
from tests.bench.timing import timed
from tests.support.processes import frozen
from tests.support.waiting import eventually

PRODUCTS = {WHOLE: "whole GPU", SLICE: "slice"}
#: Seconds between polls of a burst, which takes several.
_BURST_PAUSE = 0.05
_PORTAL_PROCESSES = ("web", "worker", "beat", "watcher")


@dataclass(frozen=True)
class Trial:
    size: int
    warm_up: int
    rounds: int
    target: float
    with_peer: bool


def one(portal: Portal, with_peer: bool = False) -> list[Figure]:
    return _measure(portal, Trial(size=1, warm_up=5, rounds=20, target=2.5, with_peer=with_peer))


def burst(portal: Portal, with_peer: bool = False) -> list[Figure]:
    for product in PRODUCTS:
        add_room_for(portal.kube, product, BURST)
    return _measure(portal, Trial(size=BURST, warm_up=0, rounds=3, target=1.5, with_peer=with_peer))


def _measure(portal: Portal, trial: Trial) -> list[Figure]:
    # Once a workload has run, the project's quota is in force and can be copied.
    _through_portal(portal, WHOLE, ["first"], [])
    with closing(BareClient(portal.kube, twin_of=portal.namespace)) as bare:
        return [figure for name in PRODUCTS for figure in _compare(portal, bare, name, trial)]


def _compare(portal: Portal, bare: BareClient, product: str, trial: Trial) -> list[Figure]:
    names = [f"launch-{number}" for number in range(trial.size)]
    launches = [rehomed(portal.preview(name, product)) for name in names]
    floor: list[float] = []
    theirs: list[float] = []
    ours: list[float] = []
    with ExitStack() as afterwards:
        hub = None
        if trial.with_peer and product == WHOLE:
            hub = afterwards.enter_context(_peer_for(portal, launches[0], names))
        hub_processes = peer.PROCESSES if hub else ()
        # Take turns, so that other load on the machine slows all of them equally.
        for _ in range(trial.warm_up + trial.rounds):
            with _frozen(portal, *_PORTAL_PROCESSES, *hub_processes), timed(floor):
                bare.launch(launches)
            bare.release(launches)
            if hub:
                with _frozen(portal, *_PORTAL_PROCESSES):
                    hub.launch(names, theirs)
                hub.release(names)
            with _frozen(portal, *hub_processes):
                _through_portal(portal, product, names, ours)

    what = f"{trial.size} {PRODUCTS[product]}{'s at once' if trial.size > 1 else ''}"
    floor, theirs, ours = (samples[trial.warm_up :] for samples in (floor, theirs, ours))
    ratio = median(ours) / median(floor)
    return [
        Figure.of(f"{what}: the floor, median", median, floor),
        Figure.of(f"{what}: until shown running, median", median, ours),
        Figure(f"{what}: portal over floor", ratio, "times", target=trial.target),
        *(_against_peer(what, floor, theirs, ours) if theirs else []),
    ]


def _against_peer(
    what: str, floor: list[float], theirs: list[float], ours: list[float]
) -> list[Figure]:
    ratio = median(ours) / median(theirs)
    standing = "ahead" if ratio < 1 else "not ahead"
    return [
        Figure.of(f"{what}: {peer.NAME}, median", median, theirs),
        Figure(f"{what}: {peer.NAME} over floor", median(theirs) / median(floor), "times"),
        Figure(f"{what}: portal over {peer.NAME} ({standing})", ratio, "times", target=1),
    ]


def _peer_for(
    portal: Portal, launch: Launch, users: Sequence[str]
) -> AbstractContextManager[peer.Hub]:
    (pod,) = (obj["spec"]["template"]["spec"] for obj in launch if obj["kind"] == "Deployment")
    namespace = TwinNamespace(portal.kube, "peer", twin_of=portal.namespace)
    return peer.Hub.started_in(portal.sandbox, namespace, pod, users)


@contextmanager
def _frozen(portal: Portal, *processes: str) -> Iterator[None]:
    """Keep these processes of the sandbox, and their children, from taking processor time."""
    with ExitStack() as thaw:
        for name in processes:
            # Each leads a process group, which a negative id stands for.
            thaw.enter_context(frozen(-portal.sandbox.children[name].pid))
        yield


def _through_portal(portal: Portal, product: str, names: list[str], samples: list[float]) -> None:
    eventually(lambda: not portal.call("GET", f"projects/{PROJECT}/")["stale"])
    with ThreadPoolExecutor(len(names)) as clients:
        with timed(samples):
            workloads = list(clients.map(lambda name: portal.launch(name, product=product), names))
            if len(workloads) == 1:
                portal.await_state(workloads[0], "running")
            else:
                _await_none(portal, "pending")
        running = portal.listed(project=PROJECT, state="running", page_size=200)
        if missing := set(workloads) - {each["id"] for each in running}:
            raise RuntimeError(f"{len(missing)} of the launches did not run.")
        list(clients.map(lambda id_: portal.call("POST", f"workloads/{id_}/release/"), workloads))
    _await_none(portal, "releasing")


def _await_none(portal: Portal, state: str) -> None:
    deadline = time.monotonic() + 3 * PATIENCE
    while left := portal.listed(project=PROJECT, state=state, page_size=1):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{left[0]['name']} is still {state}: {left[0]['message']}")
        time.sleep(_BURST_PAUSE)

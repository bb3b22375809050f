"""Clients that work without a break, while faults strike two at a time."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from threading import Event, Lock

from tests.chaos.clients import Clients
from tests.chaos.faults import FAULTS, Strike
from tests.chaos.history import Fault, History
from tests.chaos.plan import Operation, Planner
from tests.chaos.stage import Stage
from tests.chaos.witness import Witness

#: Of all clients together. Any faster, and most launches would only be refused or queued.
_OPERATIONS_A_SECOND = 25
#: The fewest and the most operations under one pair of faults. A third as many come before it.
_SMALLEST_ROUND, _LARGEST_ROUND = 12, 120
#: Seconds for which a fault lasts at least, however fast the operations go.
_SHORTEST_FAULT = 3
#: How often a kind of fault is tried, if it has no effect.
_CHANCES = 5


class Storm:
    def __init__(self, stage: Stage, clients: Clients, history: History, witness: Witness) -> None:
        self._stage, self._clients, self._history, self._witness = stage, clients, history, witness
        self._turn, self._next_at = Lock(), 0.0
        self._over = Event()
        self._work: list[Future[None]] = []

    def run(
        self, planner: Planner, seed: int, operations: int, clients: int, kinds: Sequence[str]
    ) -> None:
        """Go on for this many operations, and until every kind of fault has had an effect."""
        size = min(max(operations // 16, _SMALLEST_ROUND), _LARGEST_ROUND)
        with self.clients_at_work(planner, clients):
            for number, pair in enumerate(planner.faults(kinds)):
                is_enough = self._done() >= operations and number >= len(kinds) / 2
                if is_enough and not (pair := self._harmless(kinds)[:2]):
                    break
                self._play(pair, size, f"{seed} {number}")

    @contextmanager
    def clients_at_work(self, planner: Planner, clients: int) -> Iterator[None]:
        with ThreadPoolExecutor(clients) as pool:
            self._work = [pool.submit(self._keep_working, planner) for _ in range(clients)]
            try:
                yield
            finally:
                self._over.set()
        for each in self._work:
            each.result()

    def _keep_working(self, planner: Planner) -> None:
        while operation := self._take(planner):
            self._clients.perform(operation)

    def _take(self, planner: Planner) -> Operation | None:
        with self._turn:
            now = time.monotonic()
            self._next_at = max(self._next_at, now - 1) + 1 / _OPERATIONS_A_SECOND
            return None if self._over.wait(max(self._next_at - now, 0)) else planner.operation()

    def _play(self, faults: list[str], size: int, seed: str) -> None:
        self.await_operations(size // 3)
        over = Event()
        with ThreadPoolExecutor(len(faults)) as pool:
            strikes = [pool.submit(self._strike, kind, seed, over) for kind in faults]
            try:
                until = time.monotonic() + _SHORTEST_FAULT
                self.await_operations(size)
                time.sleep(max(until - time.monotonic(), 0))
            finally:
                over.set()
            for each in strikes:
                each.result()
        self._stage.proxy.clear()

    def await_operations(self, count: int) -> None:
        wanted = self._done() + count
        while self._done() < wanted:
            for each in filter(Future.done, self._work):
                each.result()
            time.sleep(0.05)

    def _done(self) -> int:
        return self._history.operations.copy().total()

    def _strike(self, kind: str, seed: str, over: Event) -> None:
        random = Random(f"{seed} {kind}")
        over.wait(random.uniform(0, 1))
        began = time.time()
        bites = FAULTS[kind](
            Strike(self._stage, self._clients, self._history, self._witness, random, over)
        )
        self._history.faults.append(Fault(kind, began, time.time(), bites))

    def _harmless(self, kinds: Sequence[str]) -> list[str]:
        faults = self._history.faults
        tries, bit = Counter(each.kind for each in faults), {f.kind for f in faults if f.bites}
        return [kind for kind in kinds if kind not in bit and tries[kind] < _CHANCES]

"""Which namespaces the watcher observes next. Times are seconds on a monotonic clock."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from gpu.controllers.throttling import CpuThrottle

#: The most namespaces in one batch: those that have changed, and those whose timer has expired.
_MAX_CHANGED, _MAX_TIMED = 50, 5
#: Seconds between batches of timed namespaces, so that many of them use only part of a core.
_TIMED_PACE = 0.05
#: Observing a namespace is charged this many CPU seconds for each of its pods, and for each
#: unsettled run beyond the first few. So a burst is handled in batches, and a launch by itself is
#: not delayed.
_CPU_PER_POD, _CPU_PER_UNSETTLED, _FEW = 0.000_01, 0.001, 4
#: If a change has waited for more seconds than this, the watcher is behind and sends no heartbeat.
_MAX_LAG = 10


class WorkQueue:
    def __init__(self) -> None:
        #: Changed namespaces, oldest first, each with the time at which it was queued.
        self._changed: dict[str, float] = {}
        self._timed: dict[str, None] = {}
        self._due_at: dict[str, float] = {}
        self._throttles: dict[str, CpuThrottle] = defaultdict(
            lambda: CpuThrottle(share=0.25, max_pause=1)
        )
        self._next_timed = 0.0

    def note_changes(self, namespaces: Iterable[str], now: float) -> None:
        for name in namespaces:
            self._changed.setdefault(name, now)

    def note_gap(self, namespaces: Iterable[str]) -> None:
        """Queue these namespaces as overdue, because changes in them may have been missed."""
        self._changed = dict.fromkeys(namespaces, -math.inf)
        self._throttles.clear()

    def note_time(self, namespaces: Iterable[str], now: float) -> None:
        self._timed |= {name: None for name in namespaces if self._due_at.get(name, 0) <= now}

    def note_observed(
        self, namespace: str, now: float, *, pause: float, pods: int = 0, unsettled: int = 0
    ) -> None:
        self._due_at[namespace] = now + pause
        cost = pods * _CPU_PER_POD + max(0, unsettled - _FEW) * _CPU_PER_UNSETTLED
        self._throttles[namespace].charge(cost, now)

    def take(self, now: float) -> set[str]:
        ready = (name for name in self._changed if self._throttles[name].next_at <= now)
        batch = set(islice(ready, _MAX_CHANGED))
        if self._timed and now >= self._next_timed:
            batch.update(islice(self._timed, _MAX_TIMED))
            self._next_timed = now + _TIMED_PACE
        for name in batch:
            self._changed.pop(name, None)
            self._timed.pop(name, None)
        return batch

    @property
    def next_batch_at(self) -> float:
        ready_at = (self._throttles[name].next_at for name in self._changed)
        return min([*ready_at, self._next_timed if self._timed else math.inf])

    def is_behind(self, now: float) -> bool:
        return now - next(iter(self._changed.values()), now) > _MAX_LAG

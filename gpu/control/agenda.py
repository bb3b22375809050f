"""Which namespaces the watcher looks at next. Times are seconds on a monotonic clock."""

import math
from collections.abc import Iterable
from itertools import islice

#: Looks in one turn at namespaces that have changed, and at those whose time has come.
_CHANGED, _TIMED = 20, 5
#: Seconds between turns for the timed ones, which keeps many of them to a part of a core.
_TIMED_PACE = 0.05
#: A look reads a whole namespace. For each pod there, the next is put off by these seconds, so
#: that a burst is taken in batches and leaves the processor to the rest of the portal.
_REST_FOR_A_POD, _LONGEST_REST = 0.003, 1
#: With a change that has waited for longer, the picture is not vouched for.
_PATIENCE = 10


class Agenda:
    def __init__(self) -> None:
        #: Oldest first, each with the time since which it waits.
        self._changed: dict[str, float] = {}
        self._timed: dict[str, None] = {}
        self._next_look: dict[str, float] = {}
        self._resting_until: dict[str, float] = {}
        self._next_timed = 0.0

    def note_changes(self, namespaces: Iterable[str], now: float) -> None:
        for name in namespaces:
            self._changed.setdefault(name, now)

    def note_gap(self, namespaces: Iterable[str]) -> None:
        """Anything may have happened in these, at any time."""
        self._changed = dict.fromkeys(namespaces, -math.inf)
        self._resting_until.clear()

    def note_time(self, namespaces: Iterable[str], now: float) -> None:
        self._timed |= {name: None for name in namespaces if self._next_look.get(name, 0) <= now}

    def note_look(self, namespace: str, now: float, *, pause: float, pods: int) -> None:
        self._next_look[namespace] = now + pause
        self._resting_until[namespace] = now + min(pods * _REST_FOR_A_POD, _LONGEST_REST)

    def take(self, now: float) -> set[str]:
        rested = (name for name in self._changed if self._resting_until.get(name, 0) <= now)
        turn = set(islice(rested, _CHANGED))
        if self._timed and now >= self._next_timed:
            turn.update(islice(self._timed, _TIMED))
            self._next_timed = now + _TIMED_PACE
        for name in turn:
            self._changed.pop(name, None)
            self._timed.pop(name, None)
        return turn

    @property
    def next_turn(self) -> float:
        rests = (self._resting_until.get(name, 0) for name in self._changed)
        return min([*rests, self._next_timed if self._timed else math.inf])

    def is_behind(self, now: float) -> bool:
        return now - next(iter(self._changed.values()), now) > _PATIENCE

"""Sharing a worker's threads between clusters, so that a silent one cannot hold them all."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

Resend = Callable[[], object]


class Bulkhead:
    """Lets each cluster have at most half of the threads that the other clusters leave free.

    Of 16 threads, one silent cluster holds 8, a second holds 4, and a third holds 2. A task that
    is over the limit does not wait in its thread. It is set aside, and is sent again when another
    task of its cluster ends. If the worker dies first, the resync sends it, like any lost task.
    """

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._lock = threading.Lock()
        self._running: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._set_aside: dict[Hashable, dict[Hashable, Resend]] = defaultdict(dict)

    @contextmanager
    def slot(self, cluster: Hashable, task: Hashable, resend: Resend) -> Iterator[bool]:
        """Yield True if the task may run now. However often it arrives, it is set aside once."""
        with self._lock:
            free = self._threads - sum(map(len, self._running.values()))
            if may_run := len(self._running[cluster]) < max(1, free):
                self._running[cluster].append(task)
                self._set_aside[cluster].pop(task, None)
            else:
                self._set_aside[cluster].setdefault(task, resend)
        try:
            yield may_run
        finally:
            if may_run:
                self._leave(cluster, task)

    def has(self, task: Hashable) -> bool:
        """Return True if the task is running or set aside here, and so has not been lost."""
        with self._lock:
            return any(task in own for own in (*self._running.values(), *self._set_aside.values()))

    def _leave(self, cluster: Hashable, task: Hashable) -> None:
        with self._lock:
            self._running[cluster].remove(task)
            waiting = self._set_aside[cluster]
            resend = waiting.pop(next(iter(waiting))) if waiting else None
        if resend:
            resend()

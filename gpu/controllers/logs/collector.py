"""The log collector, which saves logs while they grow. It runs in one of the watcher processes.

Each worker of each run has a task, and all of them share one event loop and its connections.
"""

import asyncio
import math
import random
import threading
import time
from collections.abc import Collection
from datetime import timedelta
from itertools import islice
from uuid import UUID

from django.db.models import BigIntegerField, Func, Q, QuerySet, Sum
from django.utils import timezone

from gpu.controllers.logs.closing import READ_TIMEOUT
from gpu.controllers.logs.keeping import LARGE, POLL, LogKeeper
from gpu.kube.runs import LiveRun
from gpu.kube.streams import ConnectionPool, new_event_loop
from gpu.models import Cluster, Run, WorkerLog, Workload
from gpu.rules.states import Kind

#: Seconds between looks for new runs.
_TICK = 0.5
_CHECK_ACCESS_EVERY = 5
_FIRST_POLL = timedelta(seconds=10)
#: Seconds for which a new collector polls nothing, so that its process first catches up on states.
_HEAD_START = 15
#: The most runs that begin to be streamed in a tick.
_MOST_STREAMED = 100
#: The fewest and the most that begin to be polled. A run's first poll costs ten times a later one.
_FEWEST_POLLED, _MOST_POLLED = 10, 50

_IS_JOB = Q(spec__kind=Kind.JOB.value)
#: Changes when one of a run's pods is replaced, and when its container first restarts.
_PODS_VERSION = Func(
    *("id", "pods", "exit_code"),
    template="hashtextextended(concat(%(expressions)s), 0)",
    output_field=BigIntegerField(),
)
#: What a `LiveRun` needs to read logs. Thousands of them are kept.
_COLUMNS = ["project", "owner", "name", "has_personal_name", "kind", "run__spec", "run__uids"]


def collect_logs(stop: threading.Event) -> None:
    """Collect logs until `stop` is set, the caller's lock is lost, or a cluster's access changes.

    Each run keeps the client that it began with, so new credentials need a new collector.
    """
    # An earlier collector may have died with its streams open.
    WorkerLog.objects.exclude(followed_at=None).update(followed_at=None)
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        due, collector = DueRuns(), _Collector(runner.run(_open_pool()))
        polls_from = time.monotonic() + _HEAD_START
        access = ClusterAccess()
        try:
            while not stop.is_set() and not access.has_changed():
                # The event loop is paused during these queries, which use the caller's connection.
                ended = due.refresh()
                new = due.take(polled=time.monotonic() >= polls_from)
                runner.run(collector.tick(due, new, ended))
        finally:
            runner.run(collector.aclose())


async def _open_pool() -> ConnectionPool:
    return ConnectionPool()


class ClusterAccess:
    """Notices a change of a cluster's address or credentials, within a few seconds."""

    def __init__(self) -> None:
        self._keys: dict[int, tuple[str, ...]] = {}
        self._check_at = 0.0

    def has_changed(self) -> bool:
        if time.monotonic() < self._check_at:
            return False
        self._check_at = time.monotonic() + _CHECK_ACCESS_EVERY
        before, self._keys = self._keys, {c.pk: c.connection_key for c in Cluster.objects.all()}
        return any(before.get(pk, key) != key for pk, key in self._keys.items())


class DueRuns:
    """The runs whose logs are to be collected."""

    def __init__(self) -> None:
        #: The `_PODS_VERSION` of each.
        self.versions: dict[UUID, int] = {}
        self._checksum = 0
        #: Those that have not been taken yet.
        self._streamed: set[UUID] = set()
        self._polled: set[UUID] = set()

    def refresh(self) -> set[UUID]:
        """Return the runs that have ended. While nothing changes, this reads one number."""
        placed = Q(held_from__lte=timezone.now() - _FIRST_POLL) | Q(
            _IS_JOB, held_from__isnull=False
        )
        runs = Run.objects.filter(placed, ended_at=None).order_by()
        if (runs.aggregate(sum=Sum(_PODS_VERSION))["sum"] or 0) == self._checksum:
            return set()
        before, self.versions = self.versions, dict(runs.values_list("pk", _PODS_VERSION))
        self._checksum = sum(self.versions.values())
        new, ended = self.versions.keys() - before.keys(), before.keys() - self.versions.keys()
        self._streamed = (self._streamed - ended) | set(_streamed_among(new))
        self._polled = (self._polled | new) - ended - self._streamed
        return ended

    def take(self, *, polled: bool) -> list[LiveRun]:
        """Return some that are new. Polled runs come a few at a time, which spreads their polls."""
        share = math.ceil(len(self.versions) * _TICK / POLL)
        share = min(max(share, _FEWEST_POLLED), _MOST_POLLED) if polled else 0
        ids = {*islice(self._streamed, _MOST_STREAMED), *islice(self._polled, share)}
        if not ids:
            return []
        self._streamed -= ids
        self._polled -= ids
        workloads = Workload.objects.filter(run__in=ids).holding().order_by().select_related("run")
        return list(map(LiveRun, workloads.only(*_COLUMNS).prefetch_related("project__cluster")))


def _streamed_among(ids: Collection[UUID]) -> QuerySet[Run, UUID]:
    runs = Run.objects.filter(_IS_JOB | Q(logs__size__gte=LARGE), pk__in=ids)
    return runs.order_by().values_list("pk", flat=True)


class _Collector:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._tasks: dict[UUID, dict[LogKeeper, asyncio.Task[None]]] = {}
        self._ended_at: dict[UUID, float] = {}

    async def tick(self, due: DueRuns, new: list[LiveRun], ended: set[UUID]) -> None:
        for live in new:
            self._start(live, due)
        self._ended_at |= dict.fromkeys(ended & self._tasks.keys(), time.monotonic())
        for run_id, ended_at in list(self._ended_at.items()):
            # An open stream may still deliver lines after its pod has gone.
            is_following = any(each.is_following for each in self._tasks[run_id])
            if not is_following or time.monotonic() - ended_at > READ_TIMEOUT:
                del self._ended_at[run_id]
                for task in self._tasks.pop(run_id).values():
                    task.cancel()
        await asyncio.sleep(_TICK)

    async def aclose(self) -> None:
        tasks = [task for own in self._tasks.values() for task in own.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._pool.close()

    def _start(self, live: LiveRun, due: DueRuns) -> None:
        run_id = live.run.pk
        if self._ended_at.pop(run_id, None):
            # It only seemed to end, because the clock was set back.
            return
        keepers = (
            LogKeeper(live, worker, lambda: due.versions)
            for worker in range(live.run.spec.get("workers", 1))
        )
        delay = 0 if live.workload.kind == Kind.JOB else random.uniform(0, _TICK)
        self._tasks[run_id] = {
            each: asyncio.create_task(self._run(each, delay)) for each in keepers
        }

    async def _run(self, keeper: LogKeeper, delay: float) -> None:
        await asyncio.sleep(delay)
        await keeper.run(self._pool)

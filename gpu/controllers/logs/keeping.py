"""Keeping one worker's log saved while it grows.

A job's log is streamed from its start. Any other workload's log is polled every 30 seconds, and
streamed once it is large enough to be rotated, so that a quiet notebook needs no open stream.
Where there are many logs, those that have nothing new are polled less often.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing
from typing import NamedTuple
from uuid import UUID

from django.db import Error
from django.utils import timezone

from gpu.controllers.logs.saving import ContainerCopy, find_log
from gpu.kube.errors import ClusterError
from gpu.kube.logs import LogReader
from gpu.kube.runs import LiveRun, LogSource
from gpu.kube.streams import ConnectionPool
from gpu.models import WorkerLog
from gpu.rules.states import Kind
from gpu.rules.workloads.logs import Piece
from gpu.selectors.projects.credentials import run_query

logger = logging.getLogger(__name__)

#: Both in seconds.
POLL, _WRITE_AFTER = 30, 30
#: The polls a second that are spent on quiet logs, and the most seconds between two polls of one.
_QUIET_POLL_RATE, _SLOWEST_POLL = 10, 300
#: The size in bytes from which a log is streamed, whatever the kind of workload.
LARGE = 2**20
#: The most that is read of one log per minute, so that no log can starve the watcher. A line counts
#: as its length plus `_LINE_COST`.
_MINUTE_BUDGET, _LINE_COST = 2**28, 100


#: For each run whose logs are collected: a value that changes when a pod is replaced or first
#: restarts.
PodVersions = Mapping[UUID, int]


class _LogEnd(NamedTuple):
    """How a running container's log ended just before it was last saved."""

    source: LogSource
    last_line: bytes
    pods_version: int | None
    #: The monotonic time before which it is not polled again, unless its pod changes.
    quiet_until: float = 0


def quiet_pause(runs: int) -> float:
    """Return the seconds for which a quiet log skips its polls, to spare the API server."""
    return max(0, min(runs / _QUIET_POLL_RATE, _SLOWEST_POLL) - POLL)


class _OverBudget(Exception):
    """A log has used up this minute's budget."""


class _BudgetedCopy(ContainerCopy):
    _minute_began, _spent = 0.0, 0

    async def after_reading(self, batch: list[Piece]) -> None:
        if time.monotonic() - self._minute_began > 60:
            self._minute_began, self._spent = time.monotonic(), 0
        self._spent += sum(len(piece.text) + _LINE_COST for piece in batch)
        if self._spent > _MINUTE_BUDGET:
            raise _OverBudget


class LogKeeper:
    """Keeps one worker's log saved, through its restarts and retries."""

    def __init__(self, live: LiveRun, worker: int, versions: Callable[[], PodVersions]) -> None:
        self._live, self._worker, self._versions = live, worker, versions
        self.is_following = False
        self._is_streamed = live.workload.kind == Kind.JOB
        self._end: _LogEnd | None = None
        #: The container whose stream has just ended after a long silence.
        self._caught_up_with = ""

    async def run(self, pool: ConnectionPool) -> None:
        pause = 1
        async with aclosing(LogReader(pool)) as reader:
            while True:
                try:
                    await asyncio.sleep(await self.collect_once(reader))
                    pause = 1
                except _OverBudget:
                    await asyncio.sleep(60)
                except (ClusterError, Error) as error:
                    logger.debug("Could not collect a log of %s: %s", self._live.run, error)
                    await asyncio.sleep(pause if self._is_streamed else POLL)
                    pause = min(2 * pause, POLL)
                except Exception:
                    logger.exception("Could not collect a log of run %s", self._live.run)
                    await asyncio.sleep(POLL)

    async def collect_once(self, reader: LogReader) -> float:
        """Save what is new, and return the seconds to wait before the next call."""
        if await self._is_unchanged(reader):
            return POLL
        log = await self._find_log()
        if self._is_streamed:
            await self._stream(reader, log)
            return 0
        await self._poll(reader, log)
        await self._find_log()
        return 0 if self._is_streamed else POLL

    async def _find_log(self) -> WorkerLog:
        log = await run_query(find_log, self._live, self._worker)
        self._is_streamed |= log.size >= LARGE
        return log

    async def _is_unchanged(self, reader: LogReader) -> bool:
        """Return True if a polled log has nothing new. That takes a request at most."""
        end, self._end = self._end, None
        if end is None or self._is_streamed or end.pods_version != self._pods_version():
            return False
        if time.monotonic() < end.quiet_until:
            self._end = end
        elif await reader.last_line(self._live, end.source) == end.last_line:
            pause = quiet_pause(len(self._versions()))
            self._end = end._replace(quiet_until=time.monotonic() + pause)
        return self._end is not None

    def _pods_version(self) -> int | None:
        return self._versions().get(self._live.run.pk)

    async def _poll(self, reader: LogReader, log: WorkerLog) -> None:
        version, end = self._pods_version(), None
        sources = await reader.sources(self._live, self._worker)
        if sources and [each for each in sources if each.is_running] == sources[-1:]:
            line = await reader.last_line(self._live, sources[-1])
            # An empty log looks the same after a restart, and the version shows only the first.
            if line or (line is not None and len(sources) == 1):
                end = _LogEnd(sources[-1], line, version)
        for source in _unfinished(log, sources):
            if not await _BudgetedCopy(reader, self._live, log, source).run(follow=False):
                return
        self._end = end

    async def _stream(self, reader: LogReader, log: WorkerLog) -> None:
        for source in _unfinished(log, await reader.sources(self._live, self._worker)):
            has_advanced = await self._follow(reader, log, source)
            if source.is_running or has_advanced is None:
                # The container has ended or restarted, or its stream was cut. If there were new
                # lines, reopen at once: the stream may have stopped at a rotation, and the pod may
                # be deleted soon.
                if not has_advanced:
                    await reader.await_change(self._live, 1)
                return
        await reader.await_change(self._live, POLL)

    async def _follow(self, reader: LogReader, log: WorkerLog, source: LogSource) -> bool | None:
        """Return True if there were new lines, or None if the container has restarted or gone."""
        row = WorkerLog.objects.filter(pk=log.pk)
        copy = _BudgetedCopy(reader, self._live, log, source)
        is_caught_up, self._caught_up_with = self._caught_up_with == source.container_id, ""
        self.is_following = True
        reading = asyncio.create_task(copy.run(follow=True, is_caught_up=is_caught_up))
        try:
            await run_query(lambda: row.update(followed_at=timezone.now()))
            while not (await asyncio.wait([reading], timeout=_WRITE_AFTER))[0]:
                await copy.write()
            was_read = reading.result()
            if copy.has_been_quiet:
                self._caught_up_with = source.container_id
            return copy.has_advanced if was_read else None
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
            try:
                await run_query(lambda: row.update(followed_at=None))
            finally:
                self.is_following = False


def _unfinished(log: WorkerLog, sources: list[LogSource]) -> list[LogSource]:
    saved = ((source, log.progress(source.container_id)) for source in sources)
    return [source for source, progress in saved if not (progress and progress.is_done)]

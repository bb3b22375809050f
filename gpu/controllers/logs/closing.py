"""The final read of a run's logs, while the run is being removed from the cluster.

The teardown waits for this read only briefly. An open stream can be read to its end even after its
pod has been deleted, so a long log is finished in the background while its GPU is already free.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import aclosing, contextmanager, suppress
from functools import cache

from django.db import Error

from gpu.actions.workloads.logs import close_log
from gpu.controllers.locks import is_held
from gpu.controllers.logs.saving import ContainerCopy, find_log
from gpu.kube.errors import ClusterError
from gpu.kube.logs import LogReader
from gpu.kube.runs import LiveRun, LogSource
from gpu.models import WorkerLog
from gpu.models.workloads.logs import Progress
from gpu.rules.diagnosis.snapshots import node_is_lost
from gpu.rules.kube.objects import Obj
from gpu.selectors.projects.credentials import run_query

logger = logging.getLogger(__name__)

#: The advisory lock that the running collector holds.
COLLECTOR_LOCK = "log collector"
#: The most seconds by which saving a run's logs may delay the run's deletion.
MAX_DELETE_DELAY = 3
#: Seconds after which the background read is abandoned too.
READ_TIMEOUT = 300
_RETRY_PAUSE = 0.5
#: Kubernetes' default `terminationGracePeriodSeconds`.
_DEFAULT_GRACE_PERIOD = 30
_POD_GONE = "The rest of this log is missing: its pod was removed before the portal had read it."
_NODE_LOST = "The rest of this log is missing: its machine stopped answering."


@contextmanager
def closing_logs(live: LiveRun, pods: list[Obj]) -> Iterator[None]:
    """Read every worker's log in the background while the block runs.

    On exit, wait until the pods can be deleted without losing lines, but no longer than
    `MAX_DELETE_DELAY` seconds from entry.
    """
    deadline = time.monotonic() + MAX_DELETE_DELAY
    readings = []
    if pods or live.run.held_from:
        for worker in range(live.run.definition.workers):
            readings.append(_FinalRead(live, find_log(live, worker), pods))
            asyncio.run_coroutine_threadsafe(readings[-1].run(), _event_loop())
    yield
    wait([each.is_safe for each in readings], timeout=max(0, deadline - time.monotonic()))


_loop_lock = threading.Lock()
_readings: set[asyncio.Task[object] | None] = set()


def _event_loop() -> asyncio.AbstractEventLoop:
    with _loop_lock:
        return _start_event_loop()


@cache
def _start_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="log-closing", daemon=True).start()
    return loop


async def _is_being_collected(log: WorkerLog) -> bool:
    return log.is_followed and await run_query(is_held, COLLECTOR_LOCK)


class _FinalCopy(ContainerCopy):
    #: Called while this copy waits for the collector. Both have their streams open by then.
    on_waiting: Callable[[], None] | None = None

    async def before_writing(self, *, has_gap: bool, is_last: bool) -> None:
        """Wait for the collector if much is left to read, or if it may have the missing lines."""
        while has_gap or not is_last:
            log = await run_query(lambda: WorkerLog.objects.get(pk=self._log.pk))
            progress = log.progress(self._source.container_id)
            if progress and (progress.is_done or self._is_in_drained_file(progress)):
                raise _SavedByCollector
            if not await _is_being_collected(log):
                return
            if self.on_waiting:
                self.on_waiting()
            await asyncio.sleep(0.1)

    def _is_in_drained_file(self, progress: Progress) -> bool:
        """Return True if the collector has read to the end of the log file that this copy reads.

        `is_drained` alone is not enough: it may refer to an older, rotated file.
        """
        is_this_file = bool(self._pieces) and progress.cursor.at > self._pieces[0].at
        return progress.is_drained and is_this_file


class _SavedByCollector(Exception):
    """The collector has already saved the lines that this copy was about to write."""


class _FinalRead:
    """Saves the rest of one worker's log, then closes the log."""

    def __init__(self, live: LiveRun, log: WorkerLog, pods: list[Obj]) -> None:
        self._live, self._log, self._pods = live, log, pods
        #: Resolved once the pods can be deleted without losing any lines.
        self.is_safe: Future[None] = Future()

    async def run(self) -> None:
        # An event loop keeps only weak references to its tasks.
        _readings.add(asyncio.current_task())
        try:
            async with aclosing(LogReader()) as reader:
                await run_query(close_log, self._log.pk, await self._read(reader))
        except Error as error:
            logger.warning("Lost the database while saving the log %s: %s", self._log, error)
        except Exception:
            logger.exception("Could not save the log %s", self._log)
        finally:
            self._allow_deletion()
            _readings.discard(asyncio.current_task())

    def _allow_deletion(self) -> None:
        if not self.is_safe.done():
            self.is_safe.set_result(None)

    async def _read(self, reader: LogReader) -> str:
        """Return a remark that says why the log's end is missing, or "" if the log is complete."""
        live, worker = self._live, self._log.worker
        pod = live.pod_of(self._pods, worker)
        if pod and node_is_lost(pod):
            return "" if self._is_drained() else _NODE_LOST
        try:
            async with asyncio.timeout(READ_TIMEOUT):
                # Kubernetes deletes a job's other workers as soon as one has failed.
                problem = await self._copy_with_retries(reader) if pod else _POD_GONE
        except TimeoutError:
            problem = "The rest of this log is missing: its machine sent it too slowly."
        self._allow_deletion()
        if problem:
            await self._await_collector()
            return "" if self._is_drained() else problem
        grace_period = live.run.definition.grace_period or _DEFAULT_GRACE_PERIOD
        with suppress(TimeoutError, ClusterError, _SavedByCollector):
            async with asyncio.timeout(grace_period + 30):
                await self._copy_shutdown_output(reader)
        return ""

    async def _copy_with_retries(self, reader: LogReader) -> str:
        """Return "" once the log is copied, or else a remark that says why its end is missing."""
        give_up, problem = time.monotonic() + MAX_DELETE_DELAY - _RETRY_PAUSE, "It kept restarting."
        sources = self._live.sources(self._pods, self._log.worker)
        while time.monotonic() < give_up:
            try:
                if await self._copy(reader, sources):
                    return ""
                if not (sources := await reader.sources(self._live, self._log.worker)):
                    return _POD_GONE
            except ClusterError as error:
                problem = error.message
                if error.is_final:
                    break
                await asyncio.sleep(_RETRY_PAUSE)
            await self._refresh()
        return f"The portal could not read the end of this log. {problem}"

    async def _copy(self, reader: LogReader, sources: list[LogSource]) -> bool:
        for source in sources:
            progress = self._log.progress(source.container_id)
            if not (progress and progress.is_done):
                copy = _FinalCopy(reader, self._live, self._log, source)
                copy.on_waiting = self._allow_deletion if source is sources[-1] else None
                with suppress(_SavedByCollector):
                    if not await copy.run(follow=False):
                        return False
        return True

    async def _copy_shutdown_output(self, reader: LogReader) -> None:
        """Save what the container prints in its grace period, which shows if it checkpointed."""
        for source in self._live.sources(self._pods, self._log.worker)[-1:]:
            while source.is_running:
                await self._refresh()
                copy = _FinalCopy(reader, self._live, self._log, source)
                # A stream also ends after a long silence. In that case, open it again.
                if not (await copy.run(follow=True, is_caught_up=True) and copy.has_been_quiet):
                    return

    async def _refresh(self) -> None:
        self._log = await run_query(find_log, self._live, self._log.worker)

    async def _await_collector(self) -> None:
        give_up = time.monotonic() + READ_TIMEOUT
        while True:
            await self._refresh()
            if not await _is_being_collected(self._log) or time.monotonic() > give_up:
                return
            await asyncio.sleep(0.1)

    def _is_drained(self) -> bool:
        progress = self._log.containers and self._log.progress(self._log.containers[-1][0])
        return bool(progress and progress.is_drained)

"""Following one worker's log through restarts and retries, until the workload is over."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from datetime import timedelta

from django.db import InterfaceError, OperationalError

from gpu.kube.errors import ClusterError
from gpu.kube.logs import LogReader
from gpu.kube.runs import LiveRun, LogSource
from gpu.models import Run, Workload
from gpu.rules.refusals import Refusal, Unavailable
from gpu.rules.states import State
from gpu.rules.workloads.logs import CursorFilter, LogCursor, Piece, Tail, TailIndex, text_of
from gpu.selectors.projects.credentials import (
    Credentials,
    keep_checking,
    run_query,
    visible_workload,
)
from gpu.selectors.workloads.kept_logs import KeptLog, Remark, find_kept_log, in_thread
from gpu.selectors.workloads.logs import MAX_BYTES, MAX_LINES, STORE_IS_DOWN
from gpu.selectors.workloads.privacy import require_log_reader

#: Extra lines to read before a tail. Some runtimes give many lines the same timestamp, and a cursor
#: must count those before the tail too.
_MARGIN = 1000
#: Seconds between polls of a workload whose log is not being read.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 1


@dataclass(frozen=True)
class TextEvent:
    text: str
    #: Where to carry on from.
    cursor: LogCursor


@dataclass(frozen=True)
class NoticeEvent:
    """The portal's own remark, such as that lines are missing."""

    text: str


class QuietEvent:
    """Nothing has happened for a moment."""


class EndEvent:
    """The workload is over. A stream that stops without this event can be resumed."""


Event = TextEvent | NoticeEvent | QuietEvent | EndEvent


class LogFollower:
    def __init__(
        self,
        credentials: Credentials,
        workload: Workload,
        *,
        worker: int | None = None,
        tail: int | None = None,
        after: LogCursor | None = None,
    ) -> None:
        """Start after the cursor `after`, or with the last `tail` lines, or at the beginning."""
        self._credentials, self._pk, self._worker = credentials, workload.pk, worker
        self._cursor, self._tail = after or LogCursor(), None if after else tail
        self._finished: set[str] = set()
        self._has_reported_error = self._saw_containers = False
        # The queue holds one event, so a slow client slows the kubelet and nothing piles up here.
        self._events: asyncio.Queue[Event] = asyncio.Queue(1)

    async def events(self) -> AsyncGenerator[Event, None]:
        tasks = [
            asyncio.create_task(self._follow()),
            asyncio.create_task(keep_checking(lambda: run_query(self._workload))),
        ]
        try:
            event: Event = QuietEvent()
            while not isinstance(event, EndEvent):
                yield event
                for task in tasks:
                    if task.done():
                        task.result()
                try:
                    async with asyncio.timeout(1):
                        event = await self._events.get()
                except TimeoutError:
                    event = QuietEvent()
            yield event
        except Refusal as refusal:
            yield NoticeEvent(refusal.detail)
        except (OperationalError, InterfaceError):
            yield NoticeEvent("The portal's database is down.")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _workload(self) -> Workload:
        actor = self._credentials.actor()
        workload = visible_workload(actor, self._pk)
        require_log_reader(actor, workload)
        return workload

    def _current_source(self) -> Run | LiveRun | EndEvent | None:
        """Return what there is to read now.

        That is a `Run` that is over, a `LiveRun` that may have pods, None if there are no pods to
        read yet, or `EndEvent` if the workload ended without a run.
        """
        workload = self._workload()
        if workload.finished or workload.state == State.STOPPED:
            return Run.objects.get(pk=workload.run_id) if workload.run_id else EndEvent()
        run = workload.run
        return LiveRun(workload) if run and run.may_have_pods and not run.ended_at else None

    async def _follow(self) -> None:
        wait = _SHORTEST_WAIT
        async with aclosing(LogReader()) as reader:
            while not isinstance(found := await run_query(self._current_source), Run | EndEvent):
                before = self._cursor, len(self._finished)
                try:
                    await (self._follow_pods(reader, found, wait) if found else asyncio.sleep(wait))
                    self._has_reported_error = False
                except ClusterError as error:
                    if not self._has_reported_error:
                        await self._remark(f"The log cannot be read right now. {error.message}")
                    self._has_reported_error = True
                    await asyncio.sleep(wait)
                if found is None:
                    self._tail = None
                moved = before != (self._cursor, len(self._finished))
                wait = _SHORTEST_WAIT if moved else min(1.25 * wait, _LONGEST_WAIT)
        if isinstance(found, Run):
            await self._send_kept(found)
        await self._events.put(EndEvent())

    async def _follow_pods(self, reader: LogReader, live: LiveRun, wait: float) -> None:
        sources = await reader.sources(live, self._worker or 0)
        self._saw_containers |= bool(sources)
        if self._tail is not None:
            await self._send_backlog(reader, live, sources, self._tail)
            self._tail = None
        for source in sources:
            if source.container_id not in self._finished:
                if not await self._send_rest(reader, live, source):
                    return
                # Read a running container again, as its stream may only have been cut.
                if not source.is_running:
                    self._finished.add(source.container_id)
        await reader.await_change(live, wait)

    async def _send_backlog(
        self, reader: LogReader, live: LiveRun, sources: list[LogSource], lines: int
    ) -> None:
        # If the container has just restarted and printed nothing, show the previous attempt.
        for source in reversed(sources):
            tail, cursor = Tail(lines, MAX_BYTES), LogCursor()
            async with aclosing(reader.read(live, source, lines=lines + _MARGIN)) as batches:
                async for batch in batches:
                    tail.add(batch)
                    cursor = cursor.after(batch)
            if tail.pieces:
                self._cursor = cursor
                await self._events.put(TextEvent(text_of(tail.pieces), cursor))
                return

    async def _send_rest(self, reader: LogReader, live: LiveRun, source: LogSource) -> bool:
        """Send a container's log from the cursor on.

        Return False if the container has restarted since it was listed, so that the stream is from
        a different container.
        """
        start, skipper = self._cursor, CursorFilter(self._cursor)
        since = start.moment - timedelta(seconds=1) if start.at else None
        # The line at the cursor should come again, if it was this container that wrote it.
        expected = bool(since and source.started_at and source.started_at <= since)
        async with aclosing(reader.read(live, source, since=since, follow=True)) as batches:
            async for batch in batches:
                if expected and batch[0].at > start.at:
                    listed = await reader.sources(live, self._worker or 0)
                    if not any(source.is_same_log(each) for each in listed):
                        return False
                    await self._remark("Lines are missing here: the log was rotated.")
                expected = False
                await self._send(skipper.unseen(batch))
        return True

    async def _send_kept(self, run: Run) -> None:
        marks = TailIndex(**run.log_marks)
        worker = self._worker or 0
        if self._worker is None and marks.worker:
            if self._saw_containers or self._cursor.at:
                # The rest of the log that was being followed comes first.
                await self._send_from_store(run, 0)
            await self._remark(f"Worker {marks.worker} failed. This is its log.")
            worker, self._cursor = marks.worker, LogCursor()
        if (why := await self._send_from_store(run, worker)) is None:
            return
        if not marks.spans and run.log_tail:
            # A tail without timestamps is the portal's own explanation of why there is no log.
            await self._remark(run.log_tail.strip())
        elif marks.worker == worker:
            tail = Tail(self._tail or MAX_LINES, MAX_BYTES)
            tail.add(marks.pieces(run.log_tail))
            if marks.is_cut and not tail.is_cut and tail.pieces[0].at > self._cursor.at:
                await self._remark(why)
            await self._send(CursorFilter(self._cursor).unseen(tail.pieces))
        elif run.log_tail and not self._saw_containers:
            await self._remark(f"{why} Those of worker {marks.worker} are all that there is.")

    async def _send_from_store(self, run: Run, worker: int) -> str | None:
        """Send the stored log and return None, or return a remark on why it is unavailable."""
        kept = await run_query(find_kept_log, run, worker)
        if kept is None:
            return "Only the last lines of the log were kept."
        try:
            await (self._send_kept_tail(kept, self._tail) if self._tail else self._send_after(kept))
        except Unavailable:
            return STORE_IS_DOWN
        return None

    async def _send_kept_tail(self, kept: KeptLog, lines: int) -> None:
        await kept.await_saved()
        tail, cursor = Tail(lines, MAX_BYTES), LogCursor()
        remarks: list[tuple[int, str]] = []
        start = await in_thread(kept.start_of_tail, lines + _MARGIN, MAX_BYTES)
        async for part in kept.stream(start):
            if isinstance(part, Remark):
                remarks.append((cursor.at, part.text))
            else:
                tail.add(pieces := list(part.pieces()))
                cursor = cursor.after(pieces)
        left = list(tail.pieces)
        for at, text in remarks:
            before, left = [p for p in left if p.at <= at], [p for p in left if p.at > at]
            await self._send(before)
            if before or not tail.is_cut:
                await self._remark(text)
        if left:
            self._cursor = cursor
            await self._events.put(TextEvent(text_of(left), cursor))

    async def _send_after(self, kept: KeptLog) -> None:
        start, skipper = self._cursor, CursorFilter(self._cursor)
        remarks: list[str] = []
        async for part in kept.stream(await run_query(kept.start_at_time, start.at)):
            if isinstance(part, Remark):
                remarks.append(part.text)
                continue
            # A remark about a place that the reader has passed is of no use.
            if part.spans[0][0] > start.at:
                for text in remarks:
                    await self._remark(text)
            remarks.clear()
            await self._send(skipper.unseen(part.pieces()))
        for text in remarks:
            await self._remark(text)

    async def _send(self, pieces: Iterable[Piece]) -> None:
        if batch := list(pieces):
            self._cursor = self._cursor.after(batch)
            await self._events.put(TextEvent(text_of(batch), self._cursor))

    async def _remark(self, text: str) -> None:
        await self._events.put(NoticeEvent(text))

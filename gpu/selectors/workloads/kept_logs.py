"""Read a stored log, one segment at a time."""

import asyncio
import logging
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from django.conf import settings
from django.db import connection
from django.db.models import Max, Q, QuerySet
from django.utils import timezone

from gpu.integrations import log_store
from gpu.models import LogSegment, Run, WorkerLog
from gpu.rules.refusals import Unavailable
from gpu.rules.workloads.log_segments import Segment
from gpu.rules.workloads.logs import Piece, TailIndex
from gpu.selectors.projects.credentials import run_query

logger = logging.getLogger(__name__)

T = TypeVar("T")

_threads = ThreadPoolExecutor(4, "log-store")
#: How long a reader waits for the next segment of a log that is still being saved.
_STILL_SAVING = timedelta(seconds=25)
_UNFINISHED = "The end of this log has not been saved. If the workload has just ended, ask again."
_EXPIRED = "The logs of its earliest runs have been deleted, because of their age."
#: The log of a run that was placed again before its command had started.
_NEVER_RAN = Q(size=0, closed_at__isnull=False, run__running_since=None, run__gate_opened_at=None)


@dataclass(frozen=True)
class Remark:
    """A note that the portal inserts into a log, such as that lines are missing here."""

    text: str


Part = Segment | Remark


class Position(NamedTuple):
    """A place in a `KeptLog`: the ids of a `WorkerLog` and of one of its segments."""

    log: int
    segment: int


_START = Position(0, 0)


def find_kept_log(run: Run, worker: int | None) -> "KeptLog | None":
    """Return the worker's stored log, or None if there is at most `Run.log_tail`.

    That is the case for a run that ended under version 0.1.0. The log starts with those of the runs
    that this one replaced, after a retry or a preemption.
    """
    rank = TailIndex(**run.log_marks).worker if worker is None else worker
    earlier = list(_replaced_by(run))
    logs = WorkerLog.objects.filter(Q(run=run) | (Q(run__in=earlier) & ~_NEVER_RAN), worker=rank)
    found = list(logs.select_related("run").defer("run__log_tail").order_by("pk"))
    return KeptLog(found, any(each.log_deleted for each in earlier)) if found else None


def _replaced_by(run: Run) -> Iterator[Run]:
    """Yield the runs before this one, back to the last that a person started."""
    earlier = Run.objects.filter(workload=run.workload_id, admitted_at__lt=run.admitted_at)
    if run.is_replacement:
        for each in earlier.only("scheduling", "log_deleted").reverse():
            yield each
            if not each.is_replacement:
                return


class KeptLog:
    """One worker's logs from one or more runs, oldest first, read as a single log."""

    def __init__(self, logs: list[WorkerLog], has_lost_start: bool) -> None:
        self._logs, self._has_lost_start = logs, has_lost_start
        #: If set, only this container's output is read. By default, all attempts are read in order.
        self.container: str | None = None

    def is_being_saved(self) -> bool:
        return any(map(_is_being_saved, self._logs))

    async def await_saved(self) -> None:
        while await run_query(self.is_being_saved):
            await asyncio.sleep(0.1)

    def containers(self) -> list[str]:
        """Return the last two containers that printed anything, the latest first."""
        rows = self._rows().exclude(last_at=0).values_list("container", flat=True)
        latest = rows.last()
        return [each for each in (latest, rows.exclude(container=latest).last()) if each]

    def check_store(self) -> None:
        """Raise `Unavailable` now, and not in the middle of a response, if the store is down."""
        if first := self._rows().filter(data=None).exclude(last_at=0).first():
            _load(first)

    def start_of_tail(self, lines: int, max_bytes: int) -> Position:
        """Return where to start for the last `lines` lines or `max_bytes`."""
        for position in map(Position._make, self._rows().reverse().values_list("log", "pk")):
            for row in LogSegment.objects.filter(pk=position.segment):
                lines -= sum(p.text.count("\n") for p in _load(row) if isinstance(p, Segment))
                max_bytes -= row.end - row.start
            if lines < 0 or max_bytes <= 0:
                return position
        return _START

    def start_at_time(self, at: int) -> Position:
        """Return the last segment that ends before `at`, so that nothing later is missed."""
        earlier = self._rows().filter(last_at__range=(1, at - 1))
        return Position(*earlier.values_list("log", "pk").last() or _START)

    def parts(self, start: Position = _START) -> Iterator[Part]:
        """Return the parts that have been saved so far."""
        return filter(None, self._parts(start, wait=False))

    async def stream(self, start: Position = _START) -> AsyncIterator[Part]:
        """Yield the parts that have been saved so far, and then the rest as they are saved."""
        parts = self._parts(start, wait=True)
        while (part := await in_thread(lambda: next(parts, False))) is not False:
            if isinstance(part, Part):
                yield part
            else:
                await asyncio.sleep(0.1)

    def _parts(self, start: Position, *, wait: bool) -> Iterator[Part | None]:
        """Yield each part in order, and None whenever the next segment is not saved yet."""
        if self._has_lost_start and start == _START and self.container is None:
            yield Remark(_EXPIRED)
        for log in self._logs:
            if log.pk >= start.log:
                yield from self._parts_of(log, start.segment if log.pk == start.log else 0, wait)

    def _parts_of(self, log: WorkerLog, first_id: int, wait: bool) -> Iterator[Part | None]:
        end = None
        while True:
            # Asked first, so that a segment that is saved just before the log closes is found.
            is_growing = wait and _is_being_saved(log)
            if row := self._rows().filter(log=log, pk__gte=first_id).first():
                if end is not None and row.start > end:
                    yield Remark(
                        f"{row.start - end:,} bytes are left out here. Of a log over "
                        f"{settings.KEEP_LOGS_MIB} MiB, the start and the end are kept."
                    )
                first_id, end = row.pk + 1, row.end
                yield from _load(row)
            elif is_growing:
                yield None
            else:
                break
        # An earlier run's unsaved lines are not those of the container that was asked for.
        if not log.closed_at and (self.container is None or log is self._logs[-1]):
            yield from _unsaved_end(log)

    def _rows(self) -> QuerySet[LogSegment]:
        # A run's last segments may be saved after the next run's first, so ids alone give no order.
        rows = LogSegment.objects.filter(log__in=self._logs).order_by("log_id", "pk")
        return rows if self.container is None else rows.filter(container=self.container)


def _is_being_saved(log: WorkerLog) -> bool:
    if not log.closed_at:
        log.refresh_from_db(fields=["closed_at"])
    if log.closed_at or not (ended_at := log.run.ended_at):
        return False
    written = log.segments.order_by("pk").values_list("written_at", flat=True).last()
    return timezone.now() - max(ended_at, written or ended_at) < _STILL_SAVING


def _unsaved_end(log: WorkerLog) -> Iterator[Part]:
    """Yield the rest from `Run.log_tail`, in case the saving process was killed."""
    yield Remark(_UNFINISHED)
    marks = TailIndex(**log.run.log_marks)
    saved_until = log.segments.aggregate(at=Max("last_at"))["at"] or 0
    later: list[Piece] = [p for p in marks.pieces(log.run.log_tail) if p.at > saved_until]
    if later and marks.worker == log.worker:
        yield Remark("These were its last lines.")
        yield Segment.of(later)


async def in_thread(read: Callable[..., T], *arguments: Any) -> T:
    """Like `run_query`, but on a separate thread pool, since the log store may hang."""

    def run() -> T:
        try:
            return read(*arguments)
        finally:
            connection.close()

    return await asyncio.get_running_loop().run_in_executor(_threads, run)


def _load(row: LogSegment) -> list[Part]:
    parts: list[Part] = [Remark(row.remark)] if row.remark else []
    if row.start == row.end:
        return parts
    if not (row.data or connection.in_atomic_block):
        # A store that hangs must not use up the database's connections.
        connection.close()
    try:
        return [*parts, Segment.unpack(bytes(row.data or log_store.read(row.name)))]
    except (log_store.FileMissing, OSError, EOFError, ValueError, zlib.error) as error:
        logger.warning("The log store has lost or damaged %s: %s", row.name, error)
        lost = f"{row.end - row.start:,} bytes are missing here: the log store does not have them."
        return [*parts, Remark(lost)]
    except log_store.StoreError as error:
        logger.warning("The log store did not give %s: %s", row.name, error)
        raise Unavailable(
            "The store that keeps logs is not answering. Try again later, and tell an operator if "
            "this lasts."
        ) from error


class LogTextWriter:
    """Turns parts into plain text, with each remark on a line of its own."""

    def __init__(self) -> None:
        self._within_line = False

    def text_of(self, part: Part) -> str:
        text = part.text
        if isinstance(part, Remark):
            text = "\n" * self._within_line + f"[gpu-portal: {text}]\n"
        self._within_line = not text.endswith("\n")
        return text

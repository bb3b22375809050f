"""Append to a stored log. Two readers of a container may do so at once: no line is saved twice."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from gpu.actions.workloads.transitions import storable
from gpu.models import LogSegment, WorkerLog
from gpu.models.workloads.logs import Progress
from gpu.rules.workloads.log_segments import SHORTEST_FILE, SMALL_SEGMENT, Segment, not_yet_saved
from gpu.rules.workloads.logs import LogCursor, Piece


def append_to_log(
    log_id: int,
    container: str,
    begin: LogCursor,
    pieces: Sequence[Piece],
    *,
    gap: str = "",
    is_drained: bool = False,
    is_done: bool = False,
) -> None:
    """Save pieces that were read from `begin` on.

    `gap` is the remark to make if the reader may have missed lines before them. It is left out if
    another reader has saved those lines.
    """
    with _locked(log_id) as log:
        saved = log.progress(container) or Progress(LogCursor())
        is_covered = (
            _is_contiguous(saved, pieces[0]) if pieces else saved.is_drained or log.closed_at
        )
        unsaved = not_yet_saved(pieces, begin, saved.cursor)
        _add(log, container, unsaved, "" if is_covered else gap)
        is_drained |= saved.is_drained and not unsaved
        progress = Progress(saved.cursor.after(unsaved), is_drained, is_done or saved.is_done)
        log.set_progress(container, progress)


def close_log(log_id: int, remark: str = "") -> None:
    """Mark the log as complete. If its end is missing, `remark` says why."""
    with _locked(log_id) as log:
        if not log.closed_at:
            _add(log, log.containers[-1][0] if log.containers else "", [], remark)
            log.closed_at = timezone.now()


def _is_contiguous(saved: Progress, first: Piece) -> bool:
    """Return True if no line can be missing between what is saved and this piece.

    A stream that is behind when its container ends stops at the end of the log file that it is in.
    If the next file starts soon after that, there cannot have been another between them.
    """
    step = first.at - saved.cursor.at
    return step <= 0 or (saved.is_drained and step < SHORTEST_FILE)


@contextmanager
def _locked(log_id: int) -> Iterator[WorkerLog]:
    with transaction.atomic():
        logs = WorkerLog.objects.select_for_update(of=["self"]).select_related("run")
        log = logs.defer("run__log_tail", "run__log_marks").get(pk=log_id)
        yield log
        log.save(update_fields=["size", "containers", "closed_at"])


def _add(log: WorkerLog, container: str, pieces: list[Piece], remark: str) -> None:
    if not (pieces or remark):
        return
    last = log.segments.order_by("pk").last() if log.size or log.containers else None
    if last and last.start == last.end and last.remark == remark:
        # The last segment has the same remark, and no text has come since.
        remark = ""
        if not pieces:
            return
    content = Segment.of(pieces)
    if last and last.data and not remark and _may_grow(log, last, container):
        segment, content = last, Segment.of([*Segment.unpack(bytes(last.data)).pieces(), *pieces])
    else:
        # The random suffix stops a database restored from a backup from overwriting later files.
        name = f"{log.run_id}/{log.worker}/{log.size:015}-{uuid.uuid4().hex[:8]}.gz"
        segment = LogSegment(
            log=log, name=name, container=container, start=log.size, remark=storable(remark)
        )
    segment.end = log.size = segment.start + len(content.text.encode())
    segment.last_at = pieces[-1].at if pieces else 0
    segment.data, segment.written_at = content.pack() if pieces else None, timezone.now()
    segment.save()
    _drop_the_middle(log)


def _may_grow(log: WorkerLog, segment: LogSegment, container: str) -> bool:
    """Return True if text can be added to this segment.

    A job that prints a line a minute would otherwise leave a file for each line.
    """
    is_small = segment.end - segment.start < SMALL_SEGMENT
    return is_small and segment.container == container and not log.run.preserved_at


def _drop_the_middle(log: WorkerLog) -> None:
    half = settings.KEEP_LOGS_MIB * 2**20 // 2
    if log.size > 2 * half:
        LogSegment.objects.filter(log=log, start__gte=half, end__lte=log.size - half).discard()

"""Stored logs. The rows are an index, and the text is in the log store."""

from dataclasses import dataclass
from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from gpu.models.workloads.runs import Run
from gpu.rules.workloads.log_segments import SMALL_SEGMENT
from gpu.rules.workloads.logs import LogCursor

_CONTAINERS_REMEMBERED = 50


@dataclass(frozen=True)
class Progress:
    """How much of one container's log has been saved."""

    cursor: LogCursor
    #: The kubelet had nothing after the cursor when it last ended a stream of this log.
    is_drained: bool = False
    #: The container had already ended by then, so its log need not be read again.
    is_done: bool = False


class WorkerLog(models.Model):
    """What one worker of a run has printed, through all its attempts and restarts."""

    run = models.ForeignKey(Run, models.PROTECT, related_name="logs", db_index=False)
    worker = models.PositiveIntegerField()
    #: Bytes of text so far, those that were dropped from the middle included.
    size = models.BigIntegerField(default=0)
    #: `[container id, cursor, is drained, is done]` for each of the latest containers.
    containers = models.JSONField(default=list)
    #: When the collector opened a stream of this log. Null once it has closed it.
    followed_at = models.DateTimeField(null=True)
    #: When the final read of the log finished. That read starts as the run's objects are deleted.
    closed_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "worker"], name="one_log_a_worker")]

    def __str__(self) -> str:
        return f"{self.run_id}/{self.worker}"

    @property
    def is_followed(self) -> bool:
        """True if the collector has a stream of it open, or had when it died."""
        return self.followed_at is not None

    def progress(self, container: str) -> Progress | None:
        for name, cursor, is_drained, is_done in self.containers:
            if name == container:
                return Progress(LogCursor.parse(cursor), is_drained, is_done)
        return None

    def set_progress(self, container: str, progress: Progress) -> None:
        entries = {entry[0]: entry for entry in self.containers}
        entries[container] = [
            container,
            str(progress.cursor),
            progress.is_drained,
            progress.is_done,
        ]
        self.containers = list(entries.values())[-_CONTAINERS_REMEMBERED:]


class LogSegmentQuerySet(models.QuerySet["LogSegment"]):
    def waiting(self) -> Self:
        """Return the segments that are complete, and have yet to be moved to the log store."""
        final = Q(end__gte=models.F("start") + SMALL_SEGMENT) | Q(log__run__ended_at__isnull=False)
        return self.filter(final, data__isnull=False, log__isnull=False)

    def discarded(self) -> Self:
        return self.filter(log=None)

    def discard(self) -> int:
        """Detach the segments from their logs. Each row stays until its file has been deleted."""
        return self.update(log=None, data=None)


class LogSegment(models.Model):
    """About a mebibyte of a log, compressed.

    It is written to the database first and moved to the log store in the background. That is why a
    store that is down neither delays a release nor loses a line.
    """

    #: Null once it has been discarded.
    log = models.ForeignKey(
        WorkerLog, models.PROTECT, related_name="segments", null=True, db_index=False
    )
    #: Its file's name in the log store.
    name = models.CharField(max_length=200)
    container = models.CharField(max_length=200)
    #: Its byte offsets in the log's text. A gap between two segments is text that was dropped
    #: because the log was too large.
    start = models.BigIntegerField()
    end = models.BigIntegerField()
    #: The time of its last line, in microseconds since 1970.
    last_at = models.BigIntegerField(default=0)
    #: The portal's own remark, which is shown before the text.
    remark = models.TextField(blank=True)
    #: The file's content, until it is in the log store.
    data = models.BinaryField(null=True)
    written_at = models.DateTimeField(default=timezone.now)
    #: Why the last attempt to move it to the log store failed.
    error = models.TextField(blank=True)

    objects = LogSegmentQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["log", "id"], name="segments_of_a_log"),
            models.Index(fields=["id"], condition=Q(data__isnull=False), name="segments_to_store"),
        ]

    def __str__(self) -> str:
        return self.name

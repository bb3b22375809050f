"""GPU measurements, in time buckets. Pages and the API read these, and never query Prometheus."""

from collections.abc import Iterable

from django.db import connection, models

from gpu.models.sql import array_literals
from gpu.models.workloads.runs import Run


class Reading(models.Model):
    """One run's `Tally` for one bucket. Time without measurements is not counted in any row.

    The latest buckets are not here yet, so read them with `reading_packs.select_readings`.
    """

    run = models.ForeignKey(Run, models.CASCADE, related_name="readings", db_index=False)
    width = models.PositiveSmallIntegerField()
    start = models.DateTimeField()
    #: True if the values describe a whole card that the run shares with others.
    of_card = models.BooleanField()
    #: Copied from the run so that sums need no join: its units, and each unit's share of a card.
    units = models.PositiveIntegerField()
    share = models.FloatField()
    memory_mib = models.FloatField()

    seconds = models.FloatField()
    busy_seconds = models.FloatField()
    peak_percent = models.FloatField()
    memory_seconds = models.FloatField()
    mib_seconds = models.FloatField()
    peak_mib = models.FloatField()
    peak_worker_mib = models.FloatField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["run", "width", "start", "of_card"], name="one_reading_a_bucket"
            )
        ]
        indexes = [models.Index(fields=["width", "start"], name="readings_by_age")]

    def __str__(self) -> str:
        return f"{self.run_id} from {self.start}"


_NOTE_QUIET = """
    UPDATE gpu_run SET measured_at = new.measured_at, quiet_since = new.quiet_since
    FROM unnest(%s::uuid[], %s::timestamptz[], %s::timestamptz[])
        AS new (id, measured_at, quiet_since)
    WHERE gpu_run.id = new.id
"""


def save_quiet(runs: Iterable[Run]) -> None:
    if rows := [(run.pk, run.measured_at, run.quiet_since) for run in runs]:
        with connection.cursor() as cursor:
            cursor.execute(_NOTE_QUIET, array_literals(rows))


def forget_quiet(cluster_id: int) -> None:
    """Clear `quiet_since` on the cluster's live runs, so that none of them counts as idle.

    Call this when the cluster can no longer be measured in the same way as before.
    """
    live = Run.objects.filter(project__cluster=cluster_id, ended_at=None)
    live.exclude(quiet_since=None).update(quiet_since=None)

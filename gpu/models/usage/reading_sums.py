"""The readings of whole projects and clusters, so that a report of all of them reads few rows.

The statements that store readings add to these sums, so they are never behind.
"""

from datetime import timedelta

from django.db import models

from gpu.models.catalog.clusters import Cluster
from gpu.models.fields import UNCHECKED
from gpu.models.projects.projects import Project

#: Longer than the longest period of a report.
SUMS_KEPT_FOR = timedelta(days=32)
#: How each column of a sum is computed from readings. See `UtilisationSums` for their units.
MEASURED = {
    "measured": "seconds * units * share",
    "used": "busy_seconds * units * share",
    "memory_measured": "memory_seconds * units * memory_mib",
    "memory_used": "mib_seconds * units",
    "memory_time": "memory_seconds * units",
    "peak_percent": "peak_percent",
    "peak_mib": "peak_mib",
}


def aggregate_of(column: str) -> str:
    """Return the SQL function that combines values of a column of readings or of their sums."""
    return "max" if column.startswith("peak") else "sum"


#: SQL for the columns of a sum, from a group of readings.
SUMS_OF_READINGS = ", ".join(f"{aggregate_of(name)}({sql})" for name, sql in MEASURED.items())


class ReadingSum(models.Model):
    width = models.PositiveIntegerField()
    start = models.DateTimeField()

    measured = models.FloatField()
    used = models.FloatField()
    memory_measured = models.FloatField()
    memory_used = models.FloatField()
    memory_time = models.FloatField()
    peak_percent = models.FloatField()
    peak_mib = models.FloatField()

    class Meta:
        abstract = True


class ClusterReadingSum(ReadingSum):
    """All of a cluster's readings in one bucket, packed or not."""

    cluster = models.ForeignKey(Cluster, **UNCHECKED)
    of_card = models.BooleanField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["width", "start", "cluster", "of_card"], name="one_cluster_sum_a_bucket"
            )
        ]

    def __str__(self) -> str:
        return f"{self.cluster} from {self.start}"


class ProjectReadingSum(ReadingSum):
    """A project's `Reading`s in one bucket or one UTC day, apart from those of whole cards.

    Readings that are still packed are not included.
    """

    project = models.ForeignKey(Project, **UNCHECKED)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["width", "start", "project"], name="one_project_sum_a_bucket"
            )
        ]

    def __str__(self) -> str:
        return f"{self.project} from {self.start}"

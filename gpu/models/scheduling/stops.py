from datetime import datetime
from functools import cache
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db import models
from django.db.models import OuterRef
from django.db.models.functions import JSONObject

from gpu.rules.scheduling.stops import PendingStop
from gpu.rules.states import Reason


class ScheduledStop(models.Model):
    """A planned stop of a run, for one reason. Only `actions.scheduling` schedules these.

    A row is deleted when its stop is cancelled, or when its run ends for any reason.
    """

    run = models.ForeignKey("Run", models.CASCADE, related_name="stops", db_index=False)
    #: The `reason` of its `StopPolicy`.
    reason = models.CharField(max_length=40)
    at = models.DateTimeField()
    #: When its owner was first warned of this time.
    announced_at = models.DateTimeField(null=True)
    #: When the periodic resync next has to send a warning or perform the stop. Null while the stop
    #: waits for confirmation: see `StopPolicy.needs_confirmation`.
    due_at = models.DateTimeField(null=True, db_index=True)
    #: When the cluster would end the run by itself. The stop cannot be moved past this.
    backstop_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "reason"], name="one_stop_a_reason"),
        ]

    def __str__(self) -> str:
        return f"{self.reason} at {self.at}"


def stops_of_run(run: object) -> "models.QuerySet[ScheduledStop, Any]":
    """Return the run's stops, each as a JSON object for `read_stop`."""
    columns = {name: name for name in ("reason", "at", "announced_at", "backstop_at")}
    rows: Any = ScheduledStop.objects.filter(run=run)  # type: ignore[misc]
    return rows.values_list(JSONObject(**columns), flat=True)  # type: ignore[no-any-return]


@cache
def stops_column() -> ArraySubquery:
    """A workload's stops as one more column, so that a list of workloads takes no more queries."""
    return ArraySubquery(stops_of_run(OuterRef("run")))


def read_stop(row: dict[str, str]) -> PendingStop:
    backstop_at = datetime.fromisoformat(row["backstop_at"]) if row["backstop_at"] else None
    at = datetime.fromisoformat(row["at"])
    return PendingStop(at, Reason(row["reason"]), bool(row["announced_at"]), backstop_at)

"""Finding the scheduled stops that are due, and passing each to `process_stop`."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from gpu.actions.projects.end_dates import MEMBERSHIP_END
from gpu.actions.quota.member_hours import HOURS_USED_UP
from gpu.actions.quota.overuse import GRANT_END
from gpu.actions.scheduling.calendar_stops import CALENDAR_POLICIES
from gpu.actions.scheduling.leases import LEASE_END, TIME_LIMIT
from gpu.actions.scheduling.stops import StopPolicy, process_stop
from gpu.actions.serving.sleep import SLEEP
from gpu.actions.workloads.lifecycle import locked
from gpu.controllers.periodic.crashing import CRASHING
from gpu.controllers.periodic.lending import PREEMPTION
from gpu.controllers.periodic.reclaim import IDLE
from gpu.models import Workload

POLICIES: dict[str, StopPolicy] = {
    policy.reason: policy
    for policy in (
        *(GRANT_END, LEASE_END, TIME_LIMIT, IDLE, CRASHING, PREEMPTION, HOURS_USED_UP, SLEEP),
        MEMBERSHIP_END,
        *CALENDAR_POLICIES,
    )
}

_BATCH = 500


def stops_due(now: datetime) -> QuerySet[Workload, Any]:
    """Return (workload id, reason) for each due stop, the longest overdue first."""
    due = Workload.objects.active().filter(run__stops__due_at__lte=now)
    return due.order_by("run__stops__due_at").values_list("pk", "run__stops__reason")[:_BATCH]


def process_due_stop(due: tuple[UUID, str]) -> None:
    workload_id, reason = due
    with locked(Workload.objects.only("project").get(pk=workload_id)) as workload:
        process_stop(workload, POLICIES[reason])

"""The one place where a workload's state is written."""

import logging
from dataclasses import asdict
from typing import Any

from django.db import connection, transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from gpu.actions import enqueue
from gpu.actions.workloads.notices import announce
from gpu.models import ScheduledStop, Workload, WorkloadEvent
from gpu.models.sql import sql_of
from gpu.rules.states import HOLDING, Reason, State, Status

logger = logging.getLogger(__name__)

MAX_TEXT = 2000
_FOR_THE_OPERATOR = (Reason.NODE_UNREACHABLE, Reason.CLEANUP_BLOCKED)


def storable(text: str) -> str:
    """PostgreSQL's text cannot hold a NUL, and a container can print one."""
    return text.replace("\0", "\ufffd")


def as_fields(status: Status) -> dict[str, str]:
    return {name: storable(str(text))[:MAX_TEXT] for name, text in asdict(status).items()}


def transition(workload: Workload, status: Status, **fields: Any) -> bool:
    """Write `status`, unless the row has changed since `workload` was read from it.

    Return False, and write nothing, if a newer request or a newer observation came first.
    """
    fields |= as_fields(status)
    fields = {name: value for name, value in fields.items() if getattr(workload, name) != value}
    if not fields:
        return True
    if "state" in fields:
        fields["state_since"] = timezone.now()

    as_read = Workload.objects.filter(
        pk=workload.pk,
        generation=workload.generation,
        run=workload.run_id,
        state=workload.state,
        reason=workload.reason,
    )
    was_holding = workload.is_holding
    with transaction.atomic(savepoint=False):
        if not as_read.update(**fields):
            return False
        for name, value in fields.items():
            setattr(workload, name, value)
        if was_holding and not workload.is_holding:
            ScheduledStop.objects.filter(run=workload.run_id).delete()
        if "run" in fields:
            workload.stop_rows = []  # A new run has no scheduled stops.
        if fields.keys() & {"state", "reason", "generation"}:
            _record_event(workload)
        if "state" in fields:
            announce(workload, was_holding=was_holding)
        enqueue.workload_changed(workload.project_id, workload.pk)
    return True


def transition_queued(workloads: QuerySet[Workload], status: Status, *, holds_place: bool) -> None:
    """Give many queued workloads another reason to wait. The caller holds their project's lock."""
    assert status.state == State.QUEUED
    fields, queued = as_fields(status), workloads.filter(state=State.QUEUED)
    changed = queued.exclude(reason=status.reason).values_list("pk", flat=True)
    events = (WorkloadEvent(workload_id=pk, **fields) for pk in changed)
    WorkloadEvent.objects.bulk_create(events, batch_size=2000)
    outdated = queued.exclude(reason=status.reason, holds_place=holds_place)
    outdated.update(holds_place=holds_place, **fields)


def transition_members(members: QuerySet[Workload], status: Status, **fields: Any) -> int:
    """Change the state of many members of arrays at once, and return how many.

    Only members that hold no quota are changed. Nobody is told, since an array has one notice for
    all its members. The caller holds their project's lock, and calls `serve_queue` afterwards.
    """
    members = members.filter(array__isnull=False).exclude(state__in=HOLDING)
    record_events(members, status)
    return members.update(
        generation=F("generation") + 1,
        state_since=timezone.now(),
        holds_place=False,
        queue_priority=0,
        **dict.fromkeys(["wait_until", "ahead", "expected_start"]),
        **as_fields(status),
        **fields,
    )


def record_events(workloads: QuerySet[Workload], status: Status) -> None:
    """Add a line to the timeline of each workload, in one statement."""
    ids, parameters = sql_of(workloads.order_by().values("pk"))
    values: dict[str, Any] = {"at": timezone.now(), **as_fields(status)}
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {WorkloadEvent._meta.db_table} ({', '.join(values)}, workload_id) "
            f"SELECT {'%s, ' * len(values)} ids.* FROM ({ids}) AS ids",
            [*values.values(), *parameters],
        )


def _record_event(workload: Workload) -> None:
    WorkloadEvent.objects.create(workload=workload, **as_fields(workload.status))
    level = logging.WARNING if workload.reason in _FOR_THE_OPERATOR else logging.INFO
    logger.log(level, "%s %s is %s: %s", workload.pk, workload, workload.state, workload.reason)

"""Starting a lease, warning of its end, and ending it."""

from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from gpu.actions.lifecycle import end_workload, locked
from gpu.actions.stop_warnings import warn_of_stop
from gpu.control.runs import update_run
from gpu.models import Run, Workload
from gpu.rules.diagnosis import Scene
from gpu.rules.diagnosis.containers import container_of
from gpu.rules.leases import first_warning, next_warning
from gpu.rules.objects import dig, seconds_since
from gpu.rules.states import Reason, State, Status
from gpu.rules.stops import PlannedStop

#: Seconds for which a container may run, and not answer, before its lease starts all the same.
_UNANSWERED = 600
_ENDED = Status(
    State.STOPPED,
    Reason.LEASE_ENDED,
    "Its lease ended, so it was stopped. Its settings and volumes are kept. Starting it again "
    "gives it a new lease.",
)


def has_lease_begun(status: Status, scene: Scene) -> bool:
    """When it runs. A port that never answers would otherwise hold a GPU for ever."""
    starts = (dig(container_of(pod), "state", "running", "startedAt") for pod in scene.pods)
    mute = any(seconds_since(start, scene.now) > _UNANSWERED for start in starts)
    return status.state == State.RUNNING or mute


def start_lease(run: Run, now: datetime) -> None:
    if run.lease and not run.expires_at:
        end = now + timedelta(seconds=run.lease)
        update_run(run, running_since=now, expires_at=end, lease_due_at=first_warning(end, now))


def leases_due(now: datetime) -> QuerySet[Workload]:
    return Workload.objects.active().filter(run__ended_at=None, run__lease_due_at__lte=now)


def see_to_lease(workload: Workload) -> None:
    with locked(workload) as fresh:
        now, end = timezone.now(), fresh.expires_at
        if end is None or not leases_due(now).filter(pk=fresh.pk).exists():
            return
        if end <= now:
            end_workload(fresh, _ENDED)
            return
        remedy = "Extend it on its page, or save your work."
        warn_of_stop(fresh, PlannedStop(end, Reason.LEASE_ENDED), "Its lease is ending", remedy)
        update_run(fresh.present_run, lease_due_at=next_warning(end, now) or end)

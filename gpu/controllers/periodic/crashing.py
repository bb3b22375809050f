"""Stopping a workload that holds a GPU and keeps crashing, or cannot start for another reason."""

from datetime import datetime, timedelta

from django.utils import timezone

from gpu.actions.scheduling.stops import Recheck, StopPolicy, schedule_stop
from gpu.actions.workloads.lifecycle import locked
from gpu.models import Workload
from gpu.models.workloads.querysets import WorkloadQuerySet
from gpu.rules.states import WASTEFUL, Kind, Reason, State, Status
from gpu.rules.text.durations import in_words

#: After this long without trouble, the timeout restarts from zero, like a kubelet's back-off.
RECOVERED = timedelta(minutes=10)
#: Trouble that is over sooner than this, such as a single restart, is not worth a warning.
_WARN_AFTER = timedelta(minutes=2)
_SHORTEST_NOTICE = timedelta(minutes=5)


class Crashing(StopPolicy):
    reason = Reason.CRASHING

    def cause(self, workload: Workload) -> str:
        return (
            f"{workload.present_run.trouble_cause} It is keeping its {_held(workload)} from others"
        )

    def remedy(self, workload: Workload) -> str:
        return "It goes on if it recovers before then. Its page says what may help."

    def ending(self, workload: Workload) -> Status:
        timeout = in_words(int(_timeout(workload).total_seconds()))
        advice = "" if workload.kind == Kind.VM else " Edit it, then start it again."
        message = (
            f"{workload.present_run.trouble_cause} It was stopped after {timeout} of this, to "
            f"free its {_held(workload)}.{advice}"
        )
        return Status(State.STOPPED, Reason(workload.reason), message, workload.detail)

    def recheck(self, workload: Workload) -> Recheck:
        if workload.is_wasteful:
            # While the cluster's status is stale, the workload may well be running fine.
            return Recheck.WAIT if workload.project.is_stale else Recheck.PROCEED
        # A workload runs for a while between crashes, which must not restart its warning period.
        last_trouble = workload.present_run.troubled_at
        is_recent = last_trouble and timezone.now() - last_trouble < RECOVERED
        return Recheck.WAIT if is_recent else Recheck.CANCEL

    def first_warning(self, workload: Workload, at: datetime, now: datetime) -> datetime:
        timeout = _timeout(workload)
        return at - timeout + min(_WARN_AFTER, timeout / 2)

    def shortest_notice(self, workload: Workload) -> timedelta:
        return min(_SHORTEST_NOTICE, _timeout(workload) / 2)


CRASHING = Crashing()


def troubled_workloads() -> WorkloadQuerySet:
    troubled = Workload.objects.filter(state=State.PENDING, reason__in=WASTEFUL)
    return troubled.filter(run__troubled_since__isnull=False)


def plan_stop(workload: Workload) -> None:
    if _time_to_schedule(workload):
        with locked(workload) as fresh:
            if at := _time_to_schedule(fresh):
                schedule_stop(fresh, CRASHING, at)


def _time_to_schedule(workload: Workload) -> datetime | None:
    """Return when the workload should be stopped, or None if its schedule needs no change.

    A stop that has been announced is never brought forward.
    """
    since = workload.present_run.troubled_since if workload.is_wasteful else None
    if since is None:
        return None
    at, stop = since + _timeout(workload), workload.stop_for(Reason.CRASHING)
    is_right = stop and (stop.at == at or (stop.is_announced and stop.at > at))
    return None if is_right else at


def _timeout(workload: Workload) -> timedelta:
    return workload.project.cluster.trouble_timeout


def _held(workload: Workload) -> str:
    return "GPU" if workload.definition.gpus else "quota"

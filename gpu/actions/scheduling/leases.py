"""Leases and job time limits, extending them, and snoozing an idle warning."""

import math
from datetime import datetime, timedelta

from django.utils import timezone

from gpu.actions.records import audit
from gpu.actions.scheduling.calendar_stops import make_room_to_extend
from gpu.actions.scheduling.stops import StopPolicy, cancel_stop, schedule_stop
from gpu.actions.workloads.lifecycle import locked
from gpu.models import Actor, Workload
from gpu.models.scheduling.time_limits import lease_terms
from gpu.rules.diagnosis.outcomes import out_of_time
from gpu.rules.refusals import BadValue, Invalid, InvalidState, Problems
from gpu.rules.scheduling.idleness import MAX_SNOOZES
from gpu.rules.scheduling.leases import LeaseTerms
from gpu.rules.scheduling.stops import PendingStop
from gpu.rules.states import Kind, Reason, State, Status
from gpu.rules.text.durations import in_utc, in_words
from gpu.rules.workloads.definitions import MAX_LEASE
from gpu.selectors.permissions import require_manager

_NOT_EXTENDABLE = "It cannot be extended any further, so save your work."
_LATE_NOTICE = timedelta(minutes=5)


class LeaseEnd(StopPolicy):
    reason = Reason.LEASE_ENDED

    def cause(self, workload: Workload) -> str:
        return "Its lease is ending"

    def remedy(self, workload: Workload) -> str:
        return (
            "Extend it on its page, or save your work."
            if is_extendable(workload)
            else _NOT_EXTENDABLE
        )

    def ending(self, workload: Workload) -> Status:
        message = "Its lease ended, so it was stopped. Starting it again gives it a new lease."
        return Status(State.STOPPED, self.reason, message)

    def shortest_notice(self, workload: Workload) -> timedelta:
        """A lease that has ended with no warning, as the portal was down, is extended a little."""
        stop, since = workload.stop_for(self.reason), workload.present_run.running_since
        if not (stop and since) or stop.at > timezone.now():
            return timedelta()
        return min(_LATE_NOTICE, (stop.at - since) / 2)


class TimeLimit(StopPolicy):
    reason = Reason.DEADLINE_EXCEEDED
    # The job may have just finished by itself, which only a read from the API server shows.
    needs_confirmation = True

    def cause(self, workload: Workload) -> str:
        return f"It is reaching its time limit of {in_words(_time_limit(workload))}"

    def remedy(self, workload: Workload) -> str:
        how = f"Extend it on its page, or with `gpu-portal extend {workload.name} --by TIME`."
        return how if is_extendable(workload) else _NOT_EXTENDABLE

    def ending(self, workload: Workload) -> Status:
        return out_of_time(workload.present_run.definition)


LEASE_END, TIME_LIMIT = LeaseEnd(), TimeLimit()


def extendable_stops(workload: Workload) -> list[PendingStop]:
    """Return the stops for a lease and a time limit, earliest first. A job can have both."""
    return [s for s in workload.pending_stops if s.reason in (LEASE_END.reason, TIME_LIMIT.reason)]


def extend_workload(*, actor: Actor, workload: Workload, expires_at: datetime) -> Workload:
    """Move the lease's end, and a job's time limit, so that neither is before `expires_at`.

    Safe to repeat. Only an operator can exceed the longest lease. Nobody can exceed the product's
    longest time limit for a job.
    """
    require_manager(actor, workload)
    with locked(workload) as fresh:
        if not (stops := extendable_stops(fresh)):
            waits = "is not running yet" if fresh.kind == Kind.JOB else "has no lease running"
            cause = waits if fresh.is_active else f"is {fresh.state}"
            raise InvalidState(f"It {cause}, so there is nothing to extend.")
        if expires_at == stops[0].at:
            return fresh
        if expires_at <= max(stops[0].at, timezone.now()):
            raise Invalid({"expires_at": "Give a later time. To end it sooner, stop it."})
        problems = Problems()
        with problems.on("expires_at"):
            make_room_to_extend(fresh, expires_at)
            for stop in (stop for stop in stops if stop.at < expires_at):
                if stop.reason == LEASE_END.reason:
                    _extend_lease(actor, fresh, expires_at)
                else:
                    _extend_time_limit(fresh, stop, expires_at)
        problems.refuse()
        audit(actor, "workload.extend", fresh, fresh.project, id=fresh.pk, expires_at=expires_at)
    return fresh


def _extend_lease(actor: Actor, workload: Workload, expires_at: datetime) -> None:
    since = workload.present_run.running_since
    assert since is not None
    seconds = (expires_at - since).total_seconds()
    if not actor.is_operator:
        lease_terms(workload.project, workload.product).check(seconds)
    LeaseTerms(longest=MAX_LEASE).check(seconds)
    schedule_stop(workload, LEASE_END, expires_at)


def _extend_time_limit(workload: Workload, stop: PendingStop, expires_at: datetime) -> None:
    """Raise the time limit in the database only.

    Nothing on the cluster changes, so this works for every kind of job and needs no RBAC rights.
    """
    if expires_at > (latest := _latest_for_job(workload, stop)):
        why = (
            "The cluster itself ends this job then, by a deadline that was set when it started."
            if latest == stop.backstop_at
            else f"The longest job on {workload.product.name} is "
            f"{in_words(workload.product.max_runtime)}."
        )
        raise BadValue(f"It can run until {in_utc(latest)} at the latest. {why}")
    more = math.ceil(expires_at.timestamp()) - math.ceil(stop.at.timestamp())
    raised = {"max_runtime": _time_limit(workload) + more}
    for row in (workload.present_run, workload):
        row.spec |= raised
        row.save(update_fields=["spec"])
    schedule_stop(workload, TIME_LIMIT, expires_at, backstop_at=stop.backstop_at)


def latest_end(workload: Workload) -> datetime | None:
    """Return the latest time to which a tenant can extend the workload, or None for no limit."""
    longest, run = lease_terms(workload.project, workload.product).longest, workload.run
    since = run.running_since if run else None
    ends = [since + timedelta(seconds=longest)] if since and longest else []
    if stop := workload.stop_for(TIME_LIMIT.reason):
        ends.append(_latest_for_job(workload, stop))
    return min(ends, default=None)


def is_extendable(workload: Workload) -> bool:
    """Return True if a tenant can extend the workload any further."""
    stops, latest = extendable_stops(workload), latest_end(workload)
    return bool(stops) and (latest is None or latest - stops[0].at >= timedelta(seconds=1))


def _latest_for_job(workload: Workload, stop: PendingStop) -> datetime:
    unused = max(workload.product.max_runtime - _time_limit(workload), 0)
    return min(filter(None, [stop.at + timedelta(seconds=unused), stop.backstop_at]))


def _time_limit(workload: Workload) -> int:
    return workload.present_run.definition.max_runtime or 0


def snooze_workload(*, actor: Actor, workload: Workload) -> Workload:
    """Cancel an idle stop, and allow no other for the `idle_after` period. Safe to repeat."""
    require_manager(actor, workload)
    with locked(workload) as fresh:
        run, idleness, now = fresh.run, fresh.idleness, timezone.now()
        if idleness.is_snoozed(now):
            return fresh
        if run is None or idleness.reclaim_at is None:
            raise InvalidState("It is not about to be stopped for being idle.")
        if not (left := snoozes_left(fresh)):
            raise InvalidState(
                f"It has been snoozed {MAX_SNOOZES} times without doing any work. Use it to keep "
                "it, or start it again when you need it."
            )
        run.snoozes = MAX_SNOOZES - left + 1
        run.snoozed_until = now + idleness.terms.after
        run.save(update_fields=["snoozes", "snoozed_until"])
        cancel_stop(fresh, Reason.IDLE)
        audit(actor, "workload.snooze", fresh, fresh.project, id=fresh.pk, until=run.snoozed_until)
    return fresh


def snoozes_left(workload: Workload) -> int:
    """Return how many snoozes are left. All are restored once the workload is busy again."""
    idleness, since = workload.idleness, workload.idle_since
    if not (since and idleness.snoozed_until):
        return MAX_SNOOZES
    has_worked = since > idleness.snoozed_until - idleness.terms.after
    return MAX_SNOOZES - (0 if has_worked else workload.present_run.snoozes)

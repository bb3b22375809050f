"""Keeping a workload for longer: past the end of its lease, or past a warning that it is idle."""

from datetime import datetime, timedelta

from django.utils import timezone

from gpu.actions import wakeups
from gpu.actions.lifecycle import locked
from gpu.actions.permissions import require_manager
from gpu.actions.records import audit
from gpu.models import Actor, Workload
from gpu.models.time_limits import lease_terms
from gpu.rules.definitions import MAX_LEASE
from gpu.rules.idleness import MAX_SNOOZES
from gpu.rules.leases import LeaseTerms, first_warning
from gpu.rules.refusals import Invalid, InvalidState, Problems


def extend_lease(*, actor: Actor, workload: Workload, expires_at: datetime) -> Workload:
    """Safe to repeat. Only an operator can go past the longest lease."""
    require_manager(actor, workload)
    with locked(workload) as fresh:
        run, now = fresh.run, timezone.now()
        if not (fresh.is_active and run and run.expires_at and run.running_since):
            cause = "has no lease running" if fresh.is_active else f"is {fresh.state}"
            raise InvalidState(f"It {cause}, so there is nothing to extend.")
        if expires_at == run.expires_at:
            return fresh
        if expires_at <= max(run.expires_at, now):
            raise Invalid({"expires_at": "Give a later time. To end it sooner, stop it."})
        problems, seconds = Problems(), (expires_at - run.running_since).total_seconds()
        with problems.on("expires_at"):
            if not actor.is_operator:
                lease_terms(fresh.project, fresh.product).check(seconds)
            LeaseTerms(longest=MAX_LEASE).check(seconds)
        problems.refuse()
        run.expires_at, run.lease_due_at = expires_at, first_warning(expires_at, now)
        run.save(update_fields=["expires_at", "lease_due_at"])
        audit(actor, "workload.extend", fresh, fresh.project, id=fresh.pk, expires_at=expires_at)
        wakeups.project_changed(fresh.project_id)
    return fresh


def latest_expiry(workload: Workload) -> datetime | None:
    """How far a tenant can extend it. None if there is no limit."""
    longest, run = lease_terms(workload.project, workload.product).longest, workload.run
    since = run.running_since if run else None
    return since + timedelta(seconds=longest) if since and longest else None


def snooze_workload(*, actor: Actor, workload: Workload) -> Workload:
    """Call off an idle stop, for as long as it takes to count as idle. Safe to repeat."""
    require_manager(actor, workload)
    with locked(workload) as fresh:
        run, idleness, now = fresh.run, fresh.idleness, timezone.now()
        if idleness.snoozed_until and idleness.snoozed_until > now:
            return fresh
        if run is None or idleness.reclaim_at is None:
            raise InvalidState("It is not about to be stopped for being idle.")
        if not (left := snoozes_left(fresh)):
            raise InvalidState(
                f"It has been snoozed {MAX_SNOOZES} times without doing any work. Use it to keep "
                "it, or start it again when you need it."
            )
        run.snoozes = MAX_SNOOZES - left + 1
        run.snoozed_until, run.reclaim_at = now + idleness.terms.after, None
        run.save(update_fields=["snoozes", "snoozed_until", "reclaim_at"])
        audit(actor, "workload.snooze", fresh, fresh.project, id=fresh.pk, until=run.snoozed_until)
        wakeups.project_changed(fresh.project_id)
    return fresh


def snoozes_left(workload: Workload) -> int:
    """Work after the last snooze earns them all back."""
    idleness, since = workload.idleness, workload.idle_since
    if not (since and idleness.snoozed_until):
        return MAX_SNOOZES
    has_worked = since > idleness.snoozed_until - idleness.terms.after
    return MAX_SNOOZES - (0 if has_worked else workload.present_run.snoozes)

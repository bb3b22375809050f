"""Asking for a booking, confirming it and ending it. Each is safe to repeat."""

from collections.abc import Iterable

from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from gpu.actions import enqueue, records
from gpu.actions.notifications.notices import admins_of, notify, operators
from gpu.actions.projects.projects import entitlement_changed
from gpu.actions.scheduling.calendar_stops import ASLEEP_AFTER_BOOKING, BOOKING_END, BOOKING_IS_OVER
from gpu.actions.scheduling.calendars import calendar_changed, lock_cluster, replan_stops
from gpu.actions.scheduling.stops import schedule_stop
from gpu.actions.workloads.admission import stop_queued
from gpu.actions.workloads.notices import was_woken
from gpu.actions.workloads.transitions import transition_members
from gpu.models import Actor, Booking, Product, Project, User
from gpu.rules.notifications.notices import Topic
from gpu.rules.refusals import InvalidState
from gpu.rules.scheduling.bookings import MAX_OPEN, MAX_REQUESTED_BY_MEMBER, OPEN, BookingState
from gpu.rules.states import Role
from gpu.rules.text.durations import describe_period, in_utc
from gpu.selectors.permissions import require_launcher, require_unarchived
from gpu.selectors.quota.departments import require_department_manager
from gpu.selectors.scheduling.bookings import (
    check_booking,
    check_managers_booking,
    require_may_cancel,
)
from gpu.selectors.validation import validate


@transaction.atomic
def request_booking(*, actor: Actor, booking: Booking) -> Booking:
    """Save a booking that could be kept. An operator's is confirmed at once.

    If the actor has an identical request open, that one is returned.
    """
    require_launcher(actor, booking.project)
    assert actor.user is not None
    booking.requester = actor.user
    is_admin = booking.project.memberships.filter(user=actor.user, role=Role.ADMIN).exists()
    booking.is_for_everyone = is_admin or actor.user.is_staff
    validate(booking)
    if actor.is_operator:
        lock_cluster(booking.project.cluster_id)
    booking.project = project = records.lock_project(booking.project_id)
    require_unarchived(project)
    terms = ("requester", "product", "count", "starts_at", "ends_at", "note")
    identical = {name: getattr(booking, name) for name in terms}
    if same := project.bookings.open().filter(**identical).first():
        return same
    if project.bookings.open().count() >= MAX_OPEN:
        raise InvalidState(
            f"{project.name} has {MAX_OPEN} bookings, which is the most. Cancel one."
        )
    own = project.bookings.open().filter(requester=actor.user, state=BookingState.REQUESTED)
    if not booking.is_for_everyone and own.count() >= MAX_REQUESTED_BY_MEMBER:
        raise InvalidState(
            f"You have {MAX_REQUESTED_BY_MEMBER} bookings that wait to be confirmed, which is the "
            "most for one member. Cancel one, or wait for a decision."
        )
    check_booking(booking)
    records.save(actor, booking, project)
    if actor.is_operator:
        return _confirm(actor, booking)
    calendar_changed(project.cluster_id)
    managers = User.objects.filter(manager_roles__department__projects=project, is_active=True)
    path = reverse("admin:gpu_booking_change", args=[booking.pk])
    if project.department and managers:
        path = reverse("department-bookings", args=[project.department.slug])
    body = f"{actor} asks for it. {booking.note}"
    announce(
        booking, "requested", "is waiting to be confirmed", body, managers or operators(), path
    )
    return booking


@transaction.atomic
def confirm_booking(*, actor: Actor, booking: Booking) -> Booking:
    require_department_manager(actor, booking.project)
    booking = _locked(booking)
    if booking.state == BookingState.CONFIRMED:
        return booking
    if not booking.is_open:
        raise InvalidState("It has ended or was cancelled, so it cannot be confirmed.")
    require_unarchived(booking.project)
    check_booking(booking)
    check_managers_booking(actor, booking)
    return _confirm(actor, booking)


def _confirm(actor: Actor, booking: Booking) -> Booking:
    booking.confirmed_at = timezone.now()
    _change_state(actor, booking, BookingState.CONFIRMED, "confirm")
    body = f"Launch with the booking {booking.pk}, and your work starts when the booking does."
    if booking.lent_from:
        body += f" From {in_utc(booking.lent_from)}, what you leave unused is lent to others."
    announce(booking, "confirmed", "is confirmed", body, _holders(booking, but=actor))
    return booking


@transaction.atomic
def cancel_booking(*, actor: Actor, booking: Booking) -> Booking:
    """Withdraw, decline or cancel a booking. What runs in it gets the project's grace period."""
    require_may_cancel(actor, booking)
    booking = _locked(booking)
    if booking.state == BookingState.CANCELLED:
        return booking
    if not booking.is_open:
        raise InvalidState("It has ended, so there is nothing to cancel.")
    at = timezone.now() + booking.project.grace
    for workload in booking.project.workloads.active().in_booking(booking.pk).in_full():
        stop = workload.stop_for(BOOKING_END.reason)
        schedule_stop(workload, BOOKING_END, min(at, stop.at) if stop else at)
    _change_state(actor, booking, BookingState.CANCELLED, "cancel")
    body = f"It was cancelled by {actor}. Launches that waited for it have been stopped."
    announce(booking, "cancelled", "was cancelled", body, _holders(booking, but=actor))
    return booking


@transaction.atomic
def end_booking(booking: Booking) -> None:
    """Record that a booking's time is over. What runs in it has a stop scheduled already."""
    project = records.lock_project(booking.project_id)
    row = Booking.objects.filter(pk=booking.pk, state__in=OPEN)
    if row.update(state=BookingState.ENDED, missing=0):
        records.audit(Actor.system(), "booking.end", booking, project, id=booking.pk)
        stop_launches_with_no_booking(project)


def stop_launches_with_no_booking(project: Project) -> None:
    """Stop the queued workloads whose booking is over, and serve the queue. Lock the project."""
    still_open = list(project.bookings.open().values_list("pk", flat=True))
    stranded = project.workloads.queued().in_booking().exclude(spec__booking__in=still_open)
    transition_members(stranded, BOOKING_IS_OVER, ended_by=None)
    for workload in stranded:
        stop_queued(workload, ASLEEP_AFTER_BOOKING if was_woken(workload) else BOOKING_IS_OVER)
    entitlement_changed(project)


@transaction.atomic
def report_missing(booking: Booking, missing: int, *, shared_with: Product | None = None) -> None:
    """Tell the holders and the operators that a booking lacks GPUs, or has them all again."""
    row = Booking.objects.confirmed().filter(pk=booking.pk, missing=booking.missing)
    if not row.update(missing=missing):
        return
    enqueue.project_changed(booking.project_id)
    was_missing, booking.missing = booking.missing, missing
    if 0 < missing < was_missing:
        return
    verb, body = "has all its GPUs again", "The cluster has enough of them for it once more."
    if missing:
        verb = f"may lack {missing} of its GPUs"
        body = (
            "A machine or a GPU is out of service, or is held by a stuck workload or by pods "
            "outside the portal. The booking stands, and its launches wait for the GPUs that are "
            "missing. An operator can repair the machine, or stop other workloads."
        )
    if shared_with:
        body = (
            f"{shared_with.name} runs on the same cards, and its workloads can take them. The "
            "booking stands. An operator can turn that product off, and stop its workloads."
        )
    event = f"missing/{timezone.now().isoformat()}"
    announce(booking, event, verb, body, [*_holders(booking), *operators()])


@transaction.atomic
def report_unused(booking: Booking) -> None:
    body = "It is still yours. A launch takes its GPUs back from the work that borrowed them."
    announce(booking, "lent", "is unused, so its GPUs are lent out", body, _holders(booking))


def announce(
    booking: Booking, event: str, verb: str, body: str, to: Iterable[User], path: str = ""
) -> None:
    period = describe_period(booking.starts_at, booking.ends_at)
    notify(
        Topic.BOOKING,
        key=f"{booking.pk}/{event}",
        to=to,
        title=f"A booking of {booking.count} of {booking.product.name} {verb}",
        body=f"It is for {booking.project.name}, {period}. {body}".strip(),
        path=path or booking.get_absolute_url(),
        project=booking.project,
        data={
            "booking": booking.pk,
            "product": booking.product.slug,
            **{name: getattr(booking, name) for name in ("count", "state", "missing")},
            **{name: getattr(booking, name) for name in ("starts_at", "ends_at")},
        },
    )


def _holders(booking: Booking, but: Actor | None = None) -> list[User]:
    people = [booking.requester, *admins_of(booking.project)]
    return [user for user in people if but is None or user != but.user]


def _locked(booking: Booking) -> Booking:
    lock_cluster(booking.project.cluster_id)
    fresh = Booking.objects.in_full().get(pk=booking.pk)
    fresh.project = records.lock_project(booking.project_id)
    return fresh


def _change_state(actor: Actor, booking: Booking, state: BookingState, verb: str) -> None:
    booking.state, booking.decided_by, booking.missing = state, actor.user, 0
    booking.save(update_fields=["state", "decided_by", "confirmed_at", "missing"])
    records.audit(actor, f"booking.{verb}", booking, booking.project, id=booking.pk)
    calendar_changed(booking.project.cluster_id)
    booking.project = project = records.lock_project(booking.project_id)
    replan_stops(project.cluster)
    stop_launches_with_no_booking(project)

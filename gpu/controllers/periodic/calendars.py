"""The review of a cluster's bookings and maintenance, every few seconds while it has any."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Min, Q
from django.utils import timezone

from gpu.actions import enqueue
from gpu.actions.records import lock_project
from gpu.actions.scheduling import bookings
from gpu.actions.scheduling.calendar_stops import back_to_queue
from gpu.actions.scheduling.calendars import outdated_stops, refresh_stops
from gpu.actions.scheduling.maintenance import announce_progress
from gpu.actions.workloads.lifecycle import end_workload
from gpu.controllers.locks import exclusive
from gpu.controllers.periodic.queues import serve
from gpu.models import Actor, Booking, Cluster, ClusterStatus, Product, ScheduledStop, Workload
from gpu.models.catalog.products import products_on
from gpu.rules.catalog.products import Capacity
from gpu.rules.scheduling.bookings import OPEN
from gpu.rules.scheduling.calendar_plans import (
    CALENDAR_STOPS,
    could_land_in_maintenance,
    is_cut_short,
)
from gpu.rules.scheduling.calendars import Calendar
from gpu.rules.states import WAITING, Reason, State
from gpu.selectors.scheduling.calendars import calendars_of
from gpu.selectors.scheduling.lending import sharing_cards_with

_PAUSE = timedelta(seconds=2)
#: The largest share of a worker thread's time that one cluster's reviews take.
_SHARE = 0.1
_HELD_BACK = (Reason.RESERVED_FOR_BOOKING, Reason.WAITING_FOR_MAINTENANCE)


def review_calendars(cluster_id: int) -> None:
    with exclusive(f"calendars {cluster_id}") as held:
        cluster = Cluster.objects.select_related("status").filter(pk=cluster_id).first()
        if not (held and cluster and cluster.status.has_calendar):
            return
        began = time.monotonic()
        # Asked first, so that one more whole review follows the end of the last booking or window.
        is_needed = _has_anything_planned(cluster)
        calendars = _review(cluster)
        pause = max(_PAUSE, timedelta(seconds=(time.monotonic() - began) / _SHARE))
        due = min([timezone.now() + pause, *_boundaries(calendars)]) if is_needed else None
        # If an action has asked for another review meanwhile, keep its time.
        unchanged = Q(pk=cluster_id, calendar_due_at=cluster.status.calendar_due_at)
        ClusterStatus.objects.filter(unchanged).update(calendar_due_at=due)


def _review(cluster: Cluster) -> Mapping[str, Calendar]:
    now, products = timezone.now(), products_on(cluster)
    own = Booking.objects.filter(product__in=products).in_full()
    for booking in own.filter(state__in=OPEN, ends_at__lte=now):
        bookings.end_booking(booking)
    for booking in own.open().exclude(project__archived_at=None):
        bookings.cancel_booking(actor=Actor.system(), booking=booking)
    _stop_stranded(products, list(own.open().values_list("pk", flat=True)))
    for window in cluster.maintenance_windows.in_full().filter(announced__in=["planned", "active"]):
        announce_progress(window)

    planned = Q(pk__in=own.confirmed().values("product")) | Q(pk__in=_with_stops(cluster))
    has_windows = cluster.maintenance_windows.open().exists()
    ids = set(cluster.products.filter(Q() if has_windows else planned).values_list("pk", flat=True))
    calendars = calendars_of([each for each in products if each.pk in ids], in_full=True)
    if outdated := {slug: stops for slug, c in calendars.items() if (stops := outdated_stops(c))}:
        workloads = {occupant.id for stops in outdated.values() for occupant, _ in stops}
        refresh_stops([each for each in products if each.slug in outdated], workloads)
    else:
        _requeue_unplaced(calendars)
    confirmed = list(own.confirmed())
    for booking in confirmed:
        if calendar := calendars.get(booking.product.slug):
            booking.product.cluster = cluster
            _review_missing(booking, calendar, products)
            _review_lending(booking, calendar.now)

    # Once its booking has begun, a launch may still wait for a machine that other projects use.
    begun = [booking.pk for booking in confirmed if booking.is_active]
    needs_machine = Q(reason=Reason.WAITING_FOR_BOOKING, spec__booking__in=begun)
    waiting = Workload.objects.in_queue().filter(product__in=products)
    waiting = waiting.filter(Q(reason__in=_HELD_BACK) | needs_machine)
    longest_first = waiting.values("project").annotate(since=Min("state_since")).order_by("since")
    for row in longest_first:
        serve(row["project"])
    return calendars


def _has_anything_planned(cluster: Cluster) -> bool:
    booked = Workload.objects.holding().in_booking().filter(project__cluster=cluster)
    return (
        Booking.objects.filter(project__cluster=cluster, state__in=OPEN).exists()
        or cluster.maintenance_windows.filter(announced__in=["planned", "active"]).exists()
        or booked.exists()
    )


def _with_stops(cluster: Cluster) -> list[int]:
    stops = ScheduledStop.objects.filter(reason__in=CALENDAR_STOPS, run__project__cluster=cluster)
    return list(stops.values_list("run__workload__product", flat=True).distinct())


def _stop_stranded(products: Sequence[Product], still_open: list[int]) -> None:
    """A run that is placed again can return to the queue after its booking has ended."""
    queued = Workload.objects.in_queue().in_booking().filter(product__in=products).order_by()
    stranded = queued.exclude(spec__booking__in=still_open)
    for project in stranded.values_list("project", flat=True).distinct():
        with transaction.atomic():
            bookings.stop_launches_with_no_booking(lock_project(project))


def _requeue_unplaced(calendars: Mapping[str, Calendar]) -> None:
    """Put back in the queue each run that waits for a GPU, on terms that no longer hold.

    Either it is a job that can no longer finish, or it has to be kept off nodes with maintenance.
    """
    late = {
        each.id: reason
        for calendar in calendars.values()
        for each in calendar.occupants
        if each.is_job and not (each.nodes or each.preemptible or each.booking)
        for reason in each.stops
        if is_cut_short(each, reason)
    }
    late |= {
        each.id: Reason.MAINTENANCE
        for calendar in calendars.values()
        for each in calendar.occupants
        if could_land_in_maintenance(calendar, each)
    }
    waiting = Workload.objects.filter(pk__in=late, state=State.PENDING, reason__in=WAITING)
    for workload in waiting.filter(run__held_from=None):
        end_workload(workload, back_to_queue(late[workload.pk]))


def _review_missing(booking: Booking, calendar: Calendar, products: list[Product]) -> None:
    product, status = booking.product, booking.product.cluster.status
    if not (status.capacity_of(product.slug) and calendar.booking(booking.pk)):
        return
    in_service = {node for each in status.capacity.values() for node in Capacity(*each).nodes}
    if other := sharing_cards_with(product, products):
        missing = booking.count
    elif expected := calendar.expected_for(booking.period, in_service):
        missing = expected.missing_from(booking.period)
    else:
        return
    if missing != booking.missing:
        bookings.report_missing(booking, missing, shared_with=other)


def _review_lending(booking: Booking, now: datetime) -> None:
    product = booking.product
    if not product.lend_idle:
        return
    if booking.starts_at - timedelta(seconds=product.preemption_grace) <= now:
        enqueue.review_product(product.pk)
    if booking.lent_from and booking.lent_from <= now:
        used = booking.project.workloads.in_booking(booking.pk).exclude(run=None)
        if not used.exists():
            bookings.report_unused(booking)


def _boundaries(calendars: Mapping[str, Calendar]) -> list[datetime]:
    return [
        at
        for calendar in calendars.values()
        for at in (
            *(at for each in calendar.bookings for at in (each.starts_at, each.ends_at)),
            *(at for each in calendar.windows for at in (each.starts_at, each.ends_at)),
        )
        if at > calendar.now
    ]

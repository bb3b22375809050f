"""Whether a product can be booked, and which booking a launch uses."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta

from django.utils import timezone

from gpu.models import Actor, Booking, Product, Project, User, Workload
from gpu.models.scheduling.bookings import BookingQuerySet
from gpu.rules.quota.allocations import AllocationExceeded, Span, balances
from gpu.rules.refusals import Forbidden, Invalid, Problems, Unavailable
from gpu.rules.scheduling.bookings import require_room
from gpu.rules.states import QuotaMode, State
from gpu.rules.workloads.definitions import Definition
from gpu.selectors.quota.departments import manages_department
from gpu.selectors.scheduling.calendars import calendar_of
from gpu.selectors.scheduling.lending import sharing_cards_with

_UNSEEN = "Booking is unavailable in external mode, where the portal cannot see the hardware."
#: A queued workload does not give up its place for less of a booking than this.
_WORTH_JOINING = timedelta(minutes=10)


def why_project_cannot_book(project: Project) -> str:
    if project.cluster.quota_mode == QuotaMode.EXTERNAL:
        return _UNSEEN
    if project.mode is QuotaMode.EXTERNAL:
        return "Booking is unavailable, because the portal does not own this project's quota."
    if project.local_queue or project.volcano_queue:
        return "Booking is unavailable, because this project leaves it to Kueue or Volcano."
    return ""


def why_it_cannot_be_booked(product: Product, catalog: list[Product] | None = None) -> str:
    if product.cluster.quota_mode == QuotaMode.EXTERNAL:
        return _UNSEEN
    if product.problem:
        return product.problem
    if not product.has_gpu or product.on_demand:
        return f"Booking is unavailable, because {product.name} is not a fixed number of GPUs."
    if other := sharing_cards_with(product, catalog):
        return (
            f"Booking is unavailable, because {product.name} shares its cards with {other.name}, "
            "whose launches could take them."
        )
    return ""


def require_bookable(product: Product) -> None:
    if why := why_it_cannot_be_booked(product):
        raise Invalid({"product": why})
    if product.capacity is None:
        raise Unavailable(
            f"Booking is unavailable while the portal cannot count the cluster's {product.name}. "
            f"Try again in a moment; if that does not help, tell {product.cluster.contact}."
        )


def check_booking(booking: Booking) -> None:
    """Refuse a booking that could not be kept. The answer is exact under `lock_cluster`."""
    project, product = booking.project, booking.product
    product.cluster = project.cluster
    if why := why_project_cannot_book(project):
        raise Invalid({"project": why})
    require_bookable(product)
    require_room(calendar_of(product), booking.period, product.name, project.cluster.contact)


def require_may_cancel(actor: Actor, booking: Booking) -> None:
    is_own = actor.manages(booking.requester_id, booking.project.role_of(actor))
    if not (is_own or manages_department(actor, booking.project.department_id)):
        raise Forbidden(
            "Only the member who asked, a project admin, a manager or an operator can cancel it."
        )


def check_managers_booking(actor: Actor, booking: Booking) -> None:
    """Refuse a manager who would take the department's bookings past its allocation."""
    department, product, now = booking.project.department, booking.product, timezone.now()
    if actor.is_operator or department is None:
        return
    terms = ("count", "starts_at", "ends_at")
    allocations = department.allocations.filter(product=product).values_list(*terms)
    booked = product.bookings.confirmed().filter(project__department=department).values_list(*terms)
    periods = balances(
        [Span(*row) for row in allocations],
        [Span(*row) for row in [*booked, (booking.count, booking.starts_at, booking.ends_at)]],
        max(booking.starts_at, now),
    )
    for period in (each for each in periods if each.excess and each.starts_at < booking.ends_at):
        others = period.granted - booking.count
        raise AllocationExceeded(
            f"{department.name} is allocated {period.allocated} of {product.name} {period.period}. "
            f"Its other bookings take {others}, and this one needs {booking.count}. Ask an "
            "operator to confirm it.",
            product=product.slug,
            limit=period.allocated,
            used=others,
            requested=booking.count,
            starts_at=period.starts_at,
            ends_at=period.ends_at,
        )


def open_bookings_of(project: Project, member: User | None) -> BookingQuerySet:
    """Return those that the member can use, earliest first, with no query if there are none."""
    if member is None or not project.cluster.status.has_calendar:
        return Booking.objects.none()
    usable = project.bookings.open().usable_by(member)
    return usable.select_related("product").order_by("starts_at", "pk")


class SpareBookings:
    """For one evaluation of a queue: the active bookings that workloads can use without asking."""

    def __init__(self, active: Collection[int], waiting: Sequence[Workload]) -> None:
        # An array has one member in the queue at a time, and the others need its booking too.
        ids = set(active) - {each.definition.booking for each in waiting if each.array_id}
        rows = Booking.objects.filter(pk__in=ids).with_holder() if ids else None
        self._bookings = [] if rows is None else list(rows.order_by("starts_at", "pk"))

    def of(self, workload: Workload) -> list[int]:
        if not self._bookings or workload.array_index is not None:
            return []
        definition = workload.definition
        if definition.booking or definition.preemptible:
            return []
        is_queued = workload.state == State.QUEUED and not workload._state.adding
        needed_until = timezone.now() + _WORTH_JOINING * is_queued
        return [
            each.pk
            for each in self._bookings
            if each.product_id == workload.product_id and each.ends_at > needed_until
            if each.holder in (None, workload.owner_id)
        ]


def without_stale_booking(
    definition: Definition, project: Project, member: User | None, product: Product
) -> Definition:
    """Drop the booking of a stored definition, if the member can no longer launch in it.

    Whatever starts from the definition again then uses the project's quota.
    """
    if definition.booking is None:
        return definition
    same = project.bookings.open().filter(pk=definition.booking, product=product)
    is_usable = member and same.usable_by(member).exists()
    return definition if is_usable else replace(definition, booking=None)


def with_booking(
    definition: Definition, workload: Workload, product: Product, problems: Problems
) -> Definition:
    """Check the definition's booking. A stopped workload loses one that it can no longer use."""
    if "booking" in problems:
        return definition
    is_stored = definition.booking and workload.state == State.STOPPED
    if is_stored and workload.definition.booking == definition.booking:
        definition = without_stale_booking(definition, workload.project, workload.owner, product)
    if definition.booking is None:
        return definition
    booking = (
        workload.project.bookings.usable_by(workload.owner).filter(pk=definition.booking).first()
    )
    if booking is None:
        problems["booking"] = "This project has no such booking."
    elif not booking.is_open:
        problems["booking"] = f"Booking {booking.pk} has ended, or was cancelled."
    elif booking.product_id != product.pk:
        problems["booking"] = f"Booking {booking.pk} is for {booking.product.name}."
    elif definition.preemptible:
        problems["booking"] = "Booked GPUs are never taken back. Do not make it preemptible."
    elif definition.units > booking.count:
        problems["booking"] = f"This needs {definition.units}, and {booking.count} are booked."
    return definition

"""Product cards: how much of a product a project may use, and whether it can start now."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

from django.db.models import Sum
from django.http import Http404
from django.utils import timezone

from gpu.models import Booking, Price, Product, Project, User
from gpu.models.usage.budgets import budget_status_of
from gpu.rules.quota.entitlement import GRANTS, Entitlement
from gpu.rules.scheduling.calendar_plans import CalendarFit, describe_stops, fit_in
from gpu.rules.scheduling.calendars import Calendar, Occupant
from gpu.rules.states import QuotaMode
from gpu.rules.text.durations import in_utc
from gpu.rules.usage.budgets import BudgetStatus
from gpu.selectors.quota.snapshots import entitlements_of
from gpu.selectors.scheduling.bookings import open_bookings_of
from gpu.selectors.scheduling.calendars import calendars_of
from gpu.selectors.scheduling.lending import why_it_cannot_borrow
from gpu.web.catalog.outlooks import Outlook, availability_of, hold_on


@dataclass(frozen=True)
class ProductCard:
    project: Project
    product: Product
    entitlement: Entitlement
    #: What the project pays for a unit-hour now.
    price: Decimal | None = None
    preemptible_price: Decimal | None = None
    #: The units that the project's open requests ask for.
    asked: int = 0
    budget: BudgetStatus | None = None
    #: The units that the launch being considered needs.
    units: int = 1
    #: None unless bookings or maintenance are planned.
    calendar: Calendar | None = None
    #: The project's next booking of the product, or the one that is active.
    booking: Booking | None = None

    def for_units(self, units: int) -> "ProductCard":
        return replace(self, units=units)

    def lacks(self, units: int) -> int:
        """Return how many more units the project needs for `units` and all queued ahead."""
        queue = self.project.workloads.queued().filter(product=self.product, holds_place=True)
        ahead: int = queue.aggregate(units=Sum("units", default=0))["units"]
        return max(self.entitlement.used + ahead + units - self.entitlement.limit, 0)

    @cached_property
    def can_borrow(self) -> bool:
        return not why_it_cannot_borrow(self.project, self.product)

    @cached_property
    def fit(self) -> CalendarFit:
        """What the calendar would do with a launch that has no end of its own."""
        if self.calendar is None:
            return CalendarFit()
        fit = fit_in(self.calendar, Occupant(gpus=self.units))
        if self.booking and self.booking.is_active and (fit.delay or self.needs_booking):
            return fit_in(self.calendar, Occupant(gpus=self.units, booking=self.booking.pk))
        return fit

    @property
    def stop_warnings(self) -> list[str]:
        return describe_stops(self.fit.stops, Occupant())

    @property
    def needs_booking(self) -> bool:
        """True if the project's grants alone could never hold the launch."""
        return self.units > self.entitlement.limit - self.entitlement.booked

    @property
    def never_fits(self) -> bool:
        """True if the launch would not fit even if the project held nothing else."""
        return self.units > self.entitlement.limit

    @property
    def is_relevant(self) -> bool:
        line = self.entitlement
        return bool(line.limit or line.used or line.queued or self.asked or self.booking)

    @property
    def would_wait(self) -> bool:
        return self.outlook.tone == "warn"

    @property
    def can_ask(self) -> bool:
        """True if a grant, or more budget, would give the project the room that it lacks."""
        line = self.entitlement
        lacks_grant = line.free < self.units and line.limited_by == GRANTS
        lacks_grant &= not (self.booking and self.never_fits and self.units <= self.booking.count)
        return (lacks_grant or line.over_budget) and not self.product.problem

    @cached_property
    def outlook(self) -> Outlook:
        """`portal.js` chooses in the same order when it applies the cluster's summary."""
        return (
            self.obstacle
            or hold_on(self.product, self.fit)
            or self.shortage
            or availability_of(self.product, self.units)
        )

    @property
    def follows_summary(self) -> bool:
        """True if the cluster's summary, which is for one unit and no booking, applies to it."""
        in_booking = self.booking and self.booking.is_active
        return self.units == 1 and not in_booking and not self.obstacle

    @cached_property
    def obstacle(self) -> Outlook | None:
        """What keeps the project from launching, whatever happens on the cluster."""
        line, contact = self.entitlement, self.project.cluster.contact
        granter = self.project.grant_contact
        if self.project.archived_at:
            return Outlook("off", "Project archived", f"Ask {contact} to restore it.", "")
        if not self.product.enabled:
            return Outlook("off", "Withdrawn", "It takes no new launches.", "")
        if self.product.problem:
            return Outlook("off", "Not available", f"{self.product.problem} Tell {contact}.", "")
        if self.project.mode is QuotaMode.EXTERNAL and not self.project.status.seen:
            return Outlook("off", "Quota not read yet", f"If this lasts, tell {contact}.", "")
        if self.booking and self.never_fits and self.units <= self.booking.count:
            advice = (
                f"A launch waits for the booking that starts at {in_utc(self.booking.starts_at)}."
            )
            return Outlook("warn", "Booked for later", advice, "Queue a launch")
        if not line.limit and self.can_borrow:
            advice = "The project has no grant, but preemptible work can run on idle GPUs."
            return Outlook("warn", "Idle GPUs only", advice, "Launch as preemptible")
        if not line.limit and self.asked:
            decider = "A manager or an operator" if self.project.department_id else "An operator"
            return Outlook("off", "Asked for", f"{decider} has yet to decide.", "")
        if not line.limit:
            return Outlook("off", "Not enabled for this project", f"Ask {granter} for a grant.", "")
        if self.never_fits:
            advice = (
                f"This needs {self.units}, and the limit is {line.limit}. Choose less, or ask "
                f"{granter} for more."
            )
            return Outlook("warn", "Larger than the project's limit", advice)
        if hours := line.spent_hours:
            return Outlook("warn", "Your GPU-hours are used up", hours.remedy, "Queue a launch")
        if line.over_budget:
            where = self.budget.blocks if self.budget else "a GPU"
            advice = f"Nothing new starts on {where}. Join the queue, or ask {contact} to raise it."
            return Outlook("warn", "The budget is used up", advice, "Queue a launch")
        return None

    @cached_property
    def shortage(self) -> Outlook | None:
        """The member's cap or the project's quota, if it is used up."""
        line, granter = self.entitlement, self.project.grant_contact
        if line.member_cap is not None and line.member_used + self.units > line.member_cap:
            advice = f"You may hold {line.member_cap}. Stop one of yours, or ask a project admin."
            return Outlook("warn", "Your own cap is reached", advice, "Queue a launch")
        if line.free < self.units:
            borrow = "launch as preemptible, " * self.can_borrow
            advice = f"Release a workload, join the queue, {borrow}or ask {granter} for more."
            return Outlook("warn", "Your quota is used up", advice, "Queue a launch")
        return None


def card_of(project: Project, slug: str, member: User | None) -> ProductCard:
    return find_card(cards_of(project, member), slug)


def find_card(cards: list[ProductCard], slug: str) -> ProductCard:
    for card in cards:
        if card.product.slug == slug:
            return card
    raise Http404


def cards_of(project: Project, member: User | None) -> list[ProductCard]:
    """Return a card for each product, starting with those that the project has quota for."""
    lines = entitlements_of(project, member)
    prices, now = Price.objects.list_for(project), timezone.now()
    asked = project.requests.pending_counts()
    budget = budget_status_of(project)
    cards = [
        ProductCard(
            project,
            p,
            line,
            price=prices.rate(p.pk, now),
            preemptible_price=prices.rate(p.pk, now, is_preemptible=True),
            asked=asked.get(p.pk, 0),
            budget=budget if p.has_gpu or line.over_budget else None,
        )
        for p, line in lines
    ]
    if project.cluster.status.has_calendar:
        calendars = calendars_of(product for product, _ in lines)
        bookings = {each.product_id: each for each in open_bookings_of(project, member).reverse()}
        cards = [
            replace(c, calendar=calendars.get(c.product.slug), booking=bookings.get(c.product.pk))
            for c in cards
        ]
    return sorted(cards, key=lambda card: not card.entitlement.limit)

"""Go through a project's queue in order, and decide which workloads are admitted."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from functools import partial

from gpu.rules.quota.entitlement import (
    BOOKING,
    GRANTS,
    MEMBER_CAP,
    RESOURCE_LABELS,
    QuotaSnapshot,
    ResourceRequest,
    Shortfall,
)
from gpu.rules.quota.member_hours import MemberHours
from gpu.rules.scheduling.calendar_plans import CalendarFit, outlasts_booking
from gpu.rules.scheduling.queue_order import RecentUse, Turns
from gpu.rules.usage.budgets import BudgetStatus

#: How many workloads of each queue group are evaluated, and so get a message with current figures.
HEAD_SIZE = 10

#: The units that earlier requests in one evaluation will take, by product and `preemptible`.
_SpokenFor = Counter[tuple[str, bool]]
#: By product and booking: the first request that has quota, and waits only for free GPUs.
_Reserved = dict[tuple[str, int | None], ResourceRequest]


@dataclass(frozen=True)
class QueueDecision:
    """The admission decision for one queued workload."""

    admitted: bool
    #: True if later workloads of the same product must wait behind this one. They need not if it
    #: could never fit, is preemptible, or is waiting for its owner's cap or for a volume.
    #: With `needs_free_gpus`, only those wait that would take its quota.
    holds_place: bool = False
    #: None if the workload fits the quota, even if it has to wait for another reason.
    shortfall: Shortfall | None = None
    paused: str = ""
    spent_budget: BudgetStatus | None = None
    #: A PersistentVolumeClaim that the workload needs and another workload has mounted.
    claim: str = ""
    #: It is preemptible, and nothing else keeps it waiting.
    needs_idle_gpus: bool = False
    #: Its owner's own GPU-hours, if those are used up.
    spent_hours: MemberHours | None = None
    #: Its wait for a booking or for maintenance or, if it is admitted, its stops for them.
    fit: CalendarFit = field(default_factory=CalendarFit)
    #: Its product is open, and it has quota, but the GPUs of each product with quota are busy.
    needs_free_gpus: bool = False
    #: The index of the request's option that the decision is about, if it has options.
    option: int | None = None
    #: The id of the one of its `spare_bookings` in which it is admitted.
    booking: int | None = None

    @property
    def never_fits(self) -> bool:
        return bool(self.shortfall and self.shortfall.never_fits)


class _Prospect(IntEnum):
    """How close an option is to starting. The lowest is the best."""

    STARTS = auto()
    #: It is admitted, but the portal does not know that a GPU is free.
    MAY_START = auto()
    NEEDS_GPUS = auto()
    NEEDS_TURN = auto()
    NEEDS_MORE = auto()
    NEEDS_NODES = auto()
    NEVER_FITS = auto()


def evaluate_queue(
    quota: QuotaSnapshot,
    waiting: Sequence[ResourceRequest],
    attached: Collection[str] = (),
    use: RecentUse | None = None,
) -> list[QueueDecision]:
    """Return a decision for each request in `waiting`, which is sorted by priority and then by age.

    That is the order of their turns, unless the members' `use` is given for a fair order. A request
    never overtakes one for the same product and booking that holds its place. `attached` names the
    exclusive volume claims that workloads have mounted now.

    Whatever the active bookings have left afterwards goes to those that wait, in the same order.
    """
    decisions: dict[int, QueueDecision] = {}
    taken, blocked = set(attached), set[tuple[str, int | None]]()
    turns, spoken_for = Turns(waiting, use), _SpokenFor()
    reserved: _Reserved = {}
    for index in turns:
        wanted, evaluate = waiting[index], partial(_evaluate, quota, taken, blocked, reserved)
        decision = _choose(wanted, evaluate, spoken_for) if wanted.options else evaluate(wanted)
        decisions[index] = decision
        wanted = wanted if decision.option is None else wanted.options[decision.option]
        if decision.admitted or (decision.needs_idle_gpus and _has_room(wanted, spoken_for)):
            spoken_for[wanted.product, wanted.preemptible] += wanted.units
        if decision.admitted:
            quota = quota.plus(wanted)
            taken |= wanted.exclusive
        elif decision.holds_place and decision.needs_free_gpus:
            reserved.setdefault((wanted.product, wanted.booking), wanted)
        elif decision.holds_place:
            blocked.add((wanted.product, wanted.booking))
        if (decision.admitted or decision.holds_place) and not wanted.preemptible:
            turns.charge(index, wanted.product)
    for index in [index for index, decision in decisions.items() if not decision.admitted]:
        for option, booked in _in_spare_bookings(quota, waiting[index]):
            decision = evaluate_request(quota, booked, taken, blocked)
            if decision.admitted:
                decisions[index] = replace(decision, option=option, booking=booked.booking)
                quota = quota.plus(booked)
                taken |= booked.exclusive
                break
    return [decisions[index] for index in range(len(waiting))]


def evaluate_request(
    quota: QuotaSnapshot,
    wanted: ResourceRequest,
    taken: Set[str],
    blocked: Set[tuple[str, int | None]],
) -> QueueDecision:
    """Decide on one request, whose turn it is.

    `taken` names the exclusive volume claims that are in use. `blocked` has each product and
    booking for which an earlier request holds its place.
    """
    shortfall, fit = quota.shortfall(wanted), quota.calendar_fit(wanted)
    is_behind = (wanted.product, wanted.booking) in blocked
    paused = quota.paused.get(wanted.product, "")
    spent = quota.over_budget.get(wanted.product)
    if fit.delay and (wanted.booking or not shortfall):
        return QueueDecision(False, fit=fit)
    if shortfall and (shortfall.never_fits or shortfall.limited_by == MEMBER_CAP or fit.delay):
        return QueueDecision(False, shortfall=shortfall)
    if wanted.spent_hours:
        return QueueDecision(False, spent_hours=wanted.spent_hours)
    if busy := taken & wanted.exclusive:
        return QueueDecision(False, claim=min(busy))
    if wanted.preemptible and (shortfall or paused or spent):
        return QueueDecision(False, False, shortfall, paused, spent)
    if wanted.preemptible and not wanted.has_idle_gpus:
        return QueueDecision(False, needs_idle_gpus=True)
    if shortfall or paused or spent or (is_behind and not wanted.preemptible):
        return QueueDecision(False, True, shortfall, paused, spent)
    return QueueDecision(True, fit=fit)


def _in_spare_bookings(
    quota: QuotaSnapshot, wanted: ResourceRequest
) -> Iterator[tuple[int | None, ResourceRequest]]:
    """Yield the request, or each option with its index, as it would be in each spare booking."""
    for index, option in enumerate(wanted.options or [wanted]):
        if option.occupant is None:
            continue
        for booking in option.spare_bookings:
            occupant = replace(option.occupant, booking=booking)
            if not outlasts_booking(quota.calendars[option.product], occupant):
                booked = replace(option, booking=booking, occupant=occupant)
                yield (index if wanted.options else None), booked


def _evaluate(
    quota: QuotaSnapshot,
    taken: Set[str],
    blocked: Set[tuple[str, int | None]],
    reserved: _Reserved,
    wanted: ResourceRequest,
) -> QueueDecision:
    """Let a request overtake one that waits for free GPUs only if it leaves that one its quota."""
    decision = evaluate_request(quota, wanted, taken, blocked)
    earlier = None if wanted.preemptible else reserved.get((wanted.product, wanted.booking))
    if decision.admitted and earlier and quota.plus(wanted).shortfall(earlier):
        return QueueDecision(False, holds_place=True)
    return decision


def _choose(
    wanted: ResourceRequest,
    evaluate: Callable[[ResourceRequest], QueueDecision],
    spoken_for: _SpokenFor,
) -> QueueDecision:
    """Decide on the option with the best prospect.

    An option whose GPUs are busy is not admitted, since another product may come free first. Of
    equal options, it starts on the one that it prefers, and waits for the one that it has.
    """
    ranked = []
    for index, option in enumerate(wanted.options):
        decision = evaluate(option)
        if _has_room(option, spoken_for) and (decision.admitted or decision.needs_idle_gpus):
            prospect = _Prospect.STARTS
        elif decision.admitted and option.room is None:
            prospect = _Prospect.MAY_START
        elif decision.admitted:
            prospect = _Prospect.NEEDS_GPUS
            decision = QueueDecision(False, holds_place=option.fits_nodes, needs_free_gpus=True)
        elif decision.needs_idle_gpus:
            prospect = _Prospect.NEEDS_GPUS
        elif decision.holds_place and not decision.paused:
            prospect = _Prospect.NEEDS_TURN
        else:
            prospect = _Prospect.NEVER_FITS if decision.never_fits else _Prospect.NEEDS_MORE
        if not option.fits_nodes:
            prospect = max(prospect, _Prospect.NEEDS_NODES)
        would_move = prospect > _Prospect.MAY_START and option.product != wanted.product
        ranked.append((prospect, would_move, index, decision))
    *_, index, decision = min(ranked)
    return replace(decision, option=index)


def _has_room(option: ResourceRequest, spoken_for: _SpokenFor) -> bool:
    earlier = spoken_for[option.product, False]
    earlier += spoken_for[option.product, True] if option.preemptible else 0
    return option.room is not None and option.room - earlier >= option.units


def explain_decision(decision: QueueDecision, product: str, product_name: str, contact: str) -> str:
    """Return a message that says why a workload was not admitted, and what to do about it."""
    short = decision.shortfall
    if short is None:
        return f"Earlier launches are queued for {product_name}, and they go first."
    if short.limited_by == MEMBER_CAP:
        return (
            f"Your own cap in this project is {short.limit} of {product_name}. You hold "
            f"{short.used}, and this needs {short.requested}. Stop a workload of yours, or ask one "
            "of the project's admins to raise your cap."
        )
    if short.limited_by == BOOKING:
        return (
            f"Its booking is in use: {short.used} of {short.limit} of {product_name}, and this "
            f"needs {short.requested}. Stop or release a workload that uses it."
        )
    if short.resource == product and short.limit == 0:
        return f"{product_name} is not enabled for this project. Ask {contact} for a grant."

    what = RESOURCE_LABELS.get(short.resource.rpartition(".")[2], short.resource)
    what = product_name if short.resource == product else what
    source = "" if short.limited_by == GRANTS else f" (quota “{short.limited_by}”)"
    limit, used, requested = map(short.show, (short.limit, short.used, short.requested))
    overhead = " That includes what KubeVirt needs to run the machine." * short.has_overhead
    if short.never_fits:
        return (
            f"This needs {requested} of {what}, and the project's limit is {limit}{source}."
            f"{overhead} Choose less, or ask {contact} for more."
        )
    shared = (
        " Other workloads take the rest of the quota that it shares."
        if short.used + short.requested <= short.limit
        else ""
    )
    return (
        f"The project's quota for {what} is used up: {used} of {limit} in use{source}, and this "
        f"needs {requested}.{overhead}{shared} Stop or release a workload, or ask {contact} for "
        "more."
    )

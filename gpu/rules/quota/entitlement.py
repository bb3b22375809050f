"""How much of each product a project may use, and the check that one more workload fits."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

from gpu.rules.quota import usage
from gpu.rules.quota.member_hours import MemberHours
from gpu.rules.quota.namespace_snapshots import NamespaceSnapshot
from gpu.rules.quota.resource_quotas import OWN_QUOTA, PodScope, Quota
from gpu.rules.scheduling.calendar_plans import CalendarFit, fit_in
from gpu.rules.scheduling.calendars import Calendar, Occupant
from gpu.rules.states import QuotaMode
from gpu.rules.text import quantities
from gpu.rules.usage.budgets import BudgetStatus

GRANTS = "grants"
MEMBER_CAP = "member_cap"
BOOKING = "booking"
#: The most workloads that one project can have queued.
MAX_QUEUED = 20_000
#: The words for a quota key, by how it ends.
RESOURCE_LABELS = {"cpu": "CPU cores", "memory": "memory"}
_DEFAULT_SCOPE = PodScope()


@dataclass(frozen=True)
class QuotaCharge:
    """The quota key that a product is charged to, and the charge for one unit."""

    #: Empty if Kubernetes has no quota key for the product. Only grants limit it then.
    key: str
    per_unit: Fraction = Fraction(1)


@dataclass(frozen=True)
class ResourceRequest:
    """The resources that one workload holds, or would hold if it were admitted."""

    product: str
    units: int
    demand: usage.Usage
    scope: PodScope = _DEFAULT_SCOPE
    #: True for a job that goes through Kueue, which may also use the units that grants let the
    #: project borrow.
    borrows: bool = False
    owner: int | None = None
    #: The names of its PersistentVolumeClaims that only one node can mount at a time.
    exclusive: frozenset[str] = frozenset()
    #: Its owner's own GPU-hours, if those are used up and its product has a GPU.
    spent_hours: MemberHours | None = None
    #: It uses no entitlement, and is admitted only once idle GPUs have been found for it.
    preemptible: bool = False
    has_idle_gpus: bool = False
    #: The id of the booking whose units it takes, in place of the grants'.
    booking: int | None = None
    #: If it names none: the ids of the active bookings that it may use, if it cannot start without.
    spare_bookings: Sequence[int] = ()
    #: The workload as its product's calendar sees it. None if there is no calendar.
    occupant: Occupant | None = None
    #: Above 0 if it was moved to the front of the queue. The highest goes first.
    priority: int = 0
    #: If its product is open: the request for each product that suits, in order of preference.
    options: Sequence["ResourceRequest"] = ()
    #: For an option: how many free units its workers could use. None if it need not wait for any,
    #: as where the portal cannot see the hardware.
    room: int | None = None
    #: For an option: False if the product's nodes could not hold it even if they were empty.
    fits_nodes: bool = True


@dataclass(frozen=True)
class Entitlement:
    """A project's limit and usage for one product, in units of that product."""

    product: str
    limit: int
    used: int
    free: int
    #: `grants`, or the name of the ResourceQuota that leaves the least room.
    limited_by: str
    #: The part of `used` that was not started through the portal.
    outside: int = 0
    queued: int = 0
    #: Extra units above `limit`, for jobs that go through Kueue.
    borrow: int = 0
    #: The cap of the member who is asking, if they have one, and the units that they hold.
    member_cap: int | None = None
    member_used: int = 0
    #: The project's budget is used up, so none of `free` can be taken.
    over_budget: bool = False
    #: The GPU-hours of the member who is asking, if those are used up.
    spent_hours: MemberHours | None = None
    #: The part of `limit` that active bookings give.
    booked: int = 0


@dataclass(frozen=True)
class Shortfall:
    """Why a workload does not fit. Amounts are units of the product, or of a quota key."""

    resource: str
    limit: Fraction
    used: Fraction
    requested: Fraction
    limited_by: str
    #: `requested` includes what KubeVirt's launcher adds to a virtual machine's own size.
    has_overhead: bool = False

    @property
    def never_fits(self) -> bool:
        """Return True if the workload would not fit even if the project held nothing else."""
        return self.requested > self.limit

    def show(self, amount: Fraction) -> str:
        return quantities.format_for(self.resource, amount)


@dataclass(frozen=True)
class QuotaSnapshot:
    """One project's limits and usage at one moment."""

    mode: QuotaMode
    #: How each product is charged to a ResourceQuota, by slug.
    charges: Mapping[str, QuotaCharge]
    #: Active grants by product. A product whose grants have all ended is here with 0.
    granted: Mapping[str, int]
    #: The requests of the project's workloads that hold quota now.
    held_requests: Sequence[ResourceRequest] = ()
    namespace: NamespaceSnapshot = field(default_factory=NamespaceSnapshot)
    #: The operator's CPU and memory caps, by quota key.
    caps: Mapping[str, str] = field(default_factory=dict)
    #: By product: the units that active grants let the project borrow, and their PriorityClass.
    borrow: Mapping[str, int] = field(default_factory=dict)
    priority: Mapping[str, str] = field(default_factory=dict)
    #: Keyed by product and user id. A user id of None is the default cap for every member.
    member_caps: Mapping[tuple[str, int | None], int] = field(default_factory=dict)
    #: By product: the operator's message, while the product or its cluster is paused.
    paused: Mapping[str, str] = field(default_factory=dict)
    #: The project's budget, under each product that it blocks. Empty unless it is used up.
    over_budget: Mapping[str, BudgetStatus] = field(default_factory=dict)
    #: By product: the extended resources that each of its pods asks for besides its GPUs.
    extra_resources: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    #: The requests of its active preemptible workloads, which are not in `held_requests`.
    loans: Sequence[ResourceRequest] = ()
    #: The product and the units of each of its active bookings, by id.
    bookings: Mapping[int, tuple[str, int]] = field(default_factory=dict)
    #: By product, for those with bookings or maintenance ahead. Only admission fills this in.
    calendars: Mapping[str, Calendar] = field(default_factory=dict)

    def is_bound_by_grants(self, product: str) -> bool:
        managed = self.mode is QuotaMode.MANAGED
        return managed or product in self.granted or not self.charges[product].key

    def _member_cap_and_use(self, product: str, member: int | None) -> tuple[int | None, int]:
        """Return a member's cap (None if they have none) and the units that they hold."""
        cap = self.member_caps.get((product, member), self.member_caps.get((product, None)))
        own = (h.units for h in self.held_requests if (h.product, h.owner) == (product, member))
        return cap, sum(own)

    def plus(self, request: ResourceRequest) -> "QuotaSnapshot":
        """Return a copy of the snapshot in which this request has been admitted too."""
        calendars = dict(self.calendars)
        if request.occupant:
            occupant = replace(request.occupant, stops=self.calendar_fit(request).stops)
            calendars[request.product] = calendars[request.product].plus(occupant)
        if request.preemptible:
            return replace(self, loans=[*self.loans, request], calendars=calendars)
        return replace(self, held_requests=[*self.held_requests, request], calendars=calendars)

    def calendar_fit(self, wanted: ResourceRequest) -> CalendarFit:
        occupant = wanted.occupant
        return fit_in(self.calendars[wanted.product], occupant) if occupant else CalendarFit()

    def units_held(self, product: str, booking: int | None = None) -> int:
        """Return the units that are held within this booking or, by default, outside any."""
        return sum(
            h.units for h in self.held_requests if (h.product, h.booking) == (product, booking)
        )

    def _booked(self, product: str) -> tuple[int, int]:
        """Return the units of the product's active bookings, and how many of them are held."""
        own = {key: units for key, (slug, units) in self.bookings.items() if slug == product}
        return sum(own.values()), sum(h.units for h in self.held_requests if h.booking in own)

    @cached_property
    def wanted_quota(self) -> dict[str, str]:
        """The `spec.hard` of the ResourceQuota that the portal keeps in managed mode.

        It is the entitlement plus exactly what the loans' pods take, which leaves nothing of a loan
        for other pods.
        """
        hard, lent = self._entitled_quota, usage.total(loan.demand for loan in self.loans)
        raised = {key: quantities.parse(hard[key]) + lent[key] for key in hard.keys() & lent.keys()}
        whole = {key: str(math.ceil(raised[key])) for key in raised.keys() - self.caps.keys()}
        return hard | usage.write(raised) | whole

    @cached_property
    def _entitled_quota(self) -> dict[str, str]:
        """The caps, and every product's quota key, with 0 if nothing is granted."""
        granted = usage.total(
            {charge.key: charge.per_unit * self._room_for(slug)}
            for slug, charge in self.charges.items()
            if charge.key
        )
        # A pod takes at least one unit, so there are never more pods than units.
        extras = (
            {f"requests.{name}": Fraction(amount * self._room_for(slug))}
            for slug, resources in self.extra_resources.items()
            for name, amount in resources.items()
        )
        granted = usage.total([granted, *extras])
        # A quota on devices takes whole numbers only, even where fractions can be asked for.
        return {key: str(math.ceil(amount)) for key, amount in granted.items()} | dict(self.caps)

    def _room_for(self, product: str) -> int:
        """Return the units that a product adds to its quota key.

        During a grace period, a product's workloads can exceed its grants. If a booking or another
        granted product shares the key, the excess is added, so that it does not use up their quota.
        """
        units = self.granted.get(product, 0) + self.borrow.get(product, 0)
        others = [slug for slug, count in self.granted.items() if count and slug != product]
        others += [slug for slug, _ in self.bookings.values()]
        if any(self.charges[slug].key == self.charges[product].key for slug in others):
            units = max(units, self.units_held(product))
        # Work that outlasts its booking, until it has stopped, takes nothing from the grants.
        booked, within = self._booked(product)
        in_any = sum(h.units for h in self.held_requests if h.booking and h.product == product)
        return units + booked + in_any - within

    def entitlement(self, product: str, wanted: ResourceRequest | None = None) -> Entitlement:
        """Return the limit and usage that apply to `wanted` or, by default, to a service."""
        wanted = wanted or ResourceRequest(
            product, 1, {}, PodScope(False, self.priority.get(product, ""))
        )
        borrow = self.borrow.get(product, 0)
        charge = self.charges[product]
        outside = self.namespace.outside_units.get(product, 0)
        used = outside + self.units_held(product)

        # Each bound is (free, limit, name). Free is not always the limit minus `used`, because
        # other products and unmanaged objects may be charged to the same key.
        bounds = [
            ((hard - taken) // charge.per_unit, hard // charge.per_unit, name)
            for name, hard, taken in self._limits_on(charge.key, wanted.scope)
        ]
        if charge.key and not bounds:
            return Entitlement(product, 0, used, 0, "", outside)
        if self.is_bound_by_grants(product):
            granted = self.granted.get(product, 0) + borrow * wanted.borrows
            bounds.insert(0, (granted - used, granted, GRANTS))
        free, _, limited_by = min(bounds, key=lambda bound: bound[:2])
        limit = min(limit for _, limit, _ in bounds)
        return Entitlement(product, limit, used, max(free, 0), limited_by, outside, borrow=borrow)

    def summary(self, product: str, member: int | None = None) -> Entitlement:
        """Return the entitlement as people see it: with active bookings, and the member's cap."""
        granted, (booked, within) = self.entitlement(product), self._booked(product)
        cap, own = self._member_cap_and_use(product, member)
        return replace(
            granted,
            limit=granted.limit + booked,
            used=granted.used + within,
            free=granted.free + booked - within,
            booked=booked,
            member_cap=cap,
            member_used=own,
            over_budget=product in self.over_budget,
        )

    def shortfall(self, wanted: ResourceRequest) -> Shortfall | None:
        """Return the limit that keeps `wanted` from being admitted, or None if it fits.

        A limit that the request could never meet is preferred to one that is only full for now.
        """
        is_machine = usage.MACHINES_KEY in wanted.demand
        found = [] if wanted.preemptible else self._shortfalls_in_units(wanted)
        found += [
            Shortfall(
                key, hard, taken, amount, name, is_machine and key.endswith(tuple(RESOURCE_LABELS))
            )
            for key, amount in wanted.demand.items()
            for name, hard, taken in self._limits_on(key, wanted.scope)
            if taken + amount > hard and not (wanted.preemptible and name == GRANTS)
        ]
        return min(found, key=lambda shortfall: not shortfall.never_fits, default=None)

    def _shortfalls_in_units(self, wanted: ResourceRequest) -> list[Shortfall]:
        found = []
        cap, own = self._member_cap_and_use(wanted.product, wanted.owner)
        if cap is not None and own + wanted.units > cap:
            limit, used, units = map(Fraction, (cap, own, wanted.units))
            found.append(Shortfall(wanted.product, limit, used, units, MEMBER_CAP))
        if wanted.booking:
            _, booked = self.bookings.get(wanted.booking, ("", 0))
            taken = self.units_held(wanted.product, wanted.booking)
            room = Entitlement(wanted.product, booked, taken, booked - taken, BOOKING)
        else:
            room = self.entitlement(wanted.product, wanted)
        if wanted.units > room.free:
            limit, used, units = map(Fraction, (room.limit, room.used, wanted.units))
            found.append(Shortfall(wanted.product, limit, used, units, room.limited_by))
        return found

    def headroom(self, key: str, pod: PodScope = _DEFAULT_SCOPE) -> Fraction | None:
        """Return what is left of a key under the tightest quota, or None if none limits it."""
        return min((hard - taken for _, hard, taken in self._limits_on(key, pod)), default=None)

    @cached_property
    def _quotas(self) -> list[Quota]:
        if self.mode is QuotaMode.EXTERNAL:
            return self.namespace.quotas
        # The ResourceQuota on the cluster may lag behind the grants, so compute it from them.
        others = [quota for quota in self.namespace.quotas if quota.name != OWN_QUOTA]
        return [Quota(GRANTS, self._entitled_quota, self.namespace.outside), *others]

    def _limits_on(self, key: str, pod: PodScope) -> Iterator[tuple[str, Fraction, Fraction]]:
        """Yield the name, limit and usage of each quota that limits this key for such a pod.

        Usage is computed here. The quota's own `status.used` is not trusted.
        """
        for quota in self._quotas:
            if key in quota.hard and quota.covers(pod):
                outside = quantities.parse(quota.outside.get(key, 0))
                counted = [*self.held_requests, *(() if quota.name == GRANTS else self.loans)]
                held = sum(h.demand.get(key, 0) for h in counted if quota.covers(h.scope))
                yield quota.name, quantities.parse(quota.hard[key]), outside + held


def over_limit(quota: QuotaSnapshot, oldest_first: Sequence[ResourceRequest]) -> list[bool]:
    """Return a flag for each active workload: True if the grants no longer cover it.

    The oldest workloads that fit are kept. Only grants count: an external quota or an unmanaged pod
    is never a reason to stop a workload.
    """
    own: Counter[str] = Counter()
    in_all: Counter[str] = Counter()
    is_over = []
    for held in oldest_first:
        if held.preemptible or held.booking:
            is_over.append(False)
            continue
        product, unborrowed = held.product, 0 if held.borrows else held.units
        granted = quota.granted.get(product, 0)
        fits = (
            own[product] + unborrowed <= granted
            and in_all[product] + held.units <= granted + quota.borrow.get(product, 0)
        ) or not quota.is_bound_by_grants(product)
        own[product] += unborrowed * fits
        in_all[product] += held.units * fits
        is_over.append(not fits)
    return is_over

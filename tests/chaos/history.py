"""What one seed leaves on record. Times are seconds since the epoch, all from one machine."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

FINISHED = {"succeeded", "failed", "released"}
HOLDING = {"pending", "running", "releasing"}
USES_NOTHING = {*FINISHED, "stopped", "queued"}
#: Seconds from the portal's look at a calendar until it has written down what it decided.
DECIDING = 2
#: The kind of the fault that an upgrade from 0.1.0 is recorded as.
UPGRADE = "upgrade"


class Between(NamedTuple):
    """A moment that is known to lie within these bounds, however busy the machine was."""

    earliest: float
    latest: float


NEVER = Between(math.inf, math.inf)


# What the clients did, and were told.


@dataclass(frozen=True)
class Project:
    slug: str
    #: `lab`, `class` (private), `kueue`, `external`, or `broken`: it can never run anything.
    role: str = "lab"
    namespace: str = ""
    members: tuple[str, ...] = ("tenant", "teammate")


@dataclass(frozen=True)
class LaunchOrder:
    """A launch. Its name is also its Idempotency-Key, and no other launch has it."""

    name: str
    project: str
    product: str
    kind: str = "service"
    #: For each worker.
    units: int = 1
    queue: bool = False
    #: A job sleeps for this many seconds, and then exits with this code.
    seconds: int = 0
    exit_code: int = 0
    user: str = "tenant"
    workers: int = 1
    preemptible: bool = False
    #: `crash` or `image`: why it can never run for long.
    flaw: str = ""
    #: Awkward text, which it has as a variable and prints.
    note: str = ""
    #: It takes its owner's secret.
    secret: bool = False
    volume: str = ""
    upload: str = ""
    booking: int = 0
    #: Names of workloads or arrays.
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    #: An array's size and `max_parallel`. Each member has them too, and the array's name.
    count: int = 0
    max_parallel: int = 0
    array: str = ""

    @property
    def all_units(self) -> int:
        return self.units * self.workers


@dataclass(frozen=True)
class Call:
    """From the first attempt to the answer. Some verbs, such as `delete`, go to the cluster."""

    verb: str
    name: str
    sent: float
    answered: float
    status: int
    attempts: int = 1
    #: The id in the answer.
    workload: str = ""
    #: It went to the workload's whole array.
    to_array: bool = False

    @property
    def accepted(self) -> bool:
        return self.status < 300

    @property
    def may_have_acted(self) -> bool:
        return self.accepted or self.attempts > 1


@dataclass(frozen=True)
class GrantChange:
    project: str
    product: str
    #: All that the project may then hold, with what Kueue lends and within a platform's quota.
    count: int
    sent: float
    answered: float


@dataclass
class Period:
    """A confirmed booking or, with no project, a product's maintenance window."""

    product: str
    sent: float
    starts_at: float
    ends_at: float
    project: str = ""
    count: int = 0
    id: int = 0
    cancelled: Between = NEVER

    @property
    def over(self) -> Between:
        return Between(*(min(self.ends_at, bound) for bound in self.cancelled))

    def may_cover(self, start: float, end: float) -> bool:
        return self.starts_at <= end and start <= self.over.latest + DECIDING


@dataclass(frozen=True, slots=True)
class Sighting:
    """A state that the API gave for a workload at some time between these two."""

    name: str
    state: str
    asked: float
    answered: float
    reason: str = ""


class Visit(NamedTuple):
    """Someone asked for an object that `owner` has in `project`, or was shown it in a list."""

    user: str
    what: str
    project: str
    owner: str
    status: int


class Reading(NamedTuple):
    """How the portal showed text that someone had typed."""

    subject: str
    #: `api`, `log`, `page`, `csv` or `notification`.
    medium: str
    typed: str
    shown: str


# What the portal says afterwards.


class Entry(NamedTuple):
    at: float
    state: str
    reason: str
    message: str | None = None


@dataclass(frozen=True)
class Run:
    id: str
    admitted_at: float
    ended_at: float = math.inf


@dataclass(frozen=True)
class Workload:
    id: str
    name: str
    timeline: list[Entry]
    runs: list[Run]
    exit_code: int | None = None

    @property
    def end(self) -> Entry | None:
        return next((entry for entry in self.timeline if entry.state in FINISHED), None)

    def run_at(self, moment: float) -> Run | None:
        """The last one that had been admitted by then."""
        return next((run for run in reversed(self.runs) if run.admitted_at <= moment), None)


@dataclass(frozen=True)
class Interval:
    """A line of the ledger."""

    pod: str
    project: str
    product: str
    units: int
    start: float
    end: float = math.inf
    estimated: bool = False


class Notice(NamedTuple):
    """A notification, which `user` got, that a workload is about to be stopped."""

    user: str
    name: str
    at: float


# What the cluster had.


@dataclass
class ObjectRecord:
    """One object, from its first write to its deletion."""

    kind: str
    uid: str
    #: The workload's, by its label, or else its own.
    name: str
    run: str
    came: Between
    went: Between = NEVER
    owner: str = ""
    #: When a controller was first allowed to make pods, or a pod first ran.
    switched_on: Between = NEVER
    namespace: str = ""
    #: When it was first written with each sign of trouble. `lives` has the signs.
    signs: dict[str, Between] = field(default_factory=dict)
    #: A pod's note, or the value that a Secret has for the variable with the owner's secret.
    value: str = ""
    #: The id of the upload that it holds a part of.
    upload: str = ""

    # The rest is for pods.
    units: int = 0
    rank: int = 0
    node: str = ""
    #: When it reached a final phase, or went.
    over: Between = NEVER
    #: The whole seconds that the cluster wrote on it. An exit is the command's own.
    placed_at: float = math.inf
    started_at: float = math.inf
    exited_at: float = math.inf
    deleted_at: float = math.inf
    exit_code: int | None = None
    #: When it was marked as having lost its node, unless it recovered before it was deleted.
    lost_at: float = math.inf
    #: What it may do that no tenant's pod should.
    privileges: tuple[str, ...] = ()
    #: The names of the PersistentVolumeClaims, and of the uploads' Secrets, that it mounts.
    volumes: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind} {self.uid[:8]}"

    def was_there(self, start: float, end: float) -> bool:
        """Return True if the object certainly existed at some moment from `start` to `end`."""
        return self.came.latest < end and self.went.earliest > start

    def may_have_shown(self, sign: str, by: float) -> bool:
        return self.signs.get(sign, NEVER).earliest <= by


class Change(NamedTuple):
    """A request that the portal's account had sent by `at`, to change or delete an object."""

    method: str
    resource: str
    name: str
    at: float


@dataclass(frozen=True)
class Fault:
    kind: str
    began: float
    ended: float
    #: Processes that died, keys or revisions that were dropped, or requests that it met.
    bites: int


@dataclass
class History:
    #: Workloads by name, members of arrays included.
    orders: dict[str, LaunchOrder] = field(default_factory=dict)
    arrays: dict[str, LaunchOrder] = field(default_factory=dict)
    projects: dict[str, Project] = field(default_factory=dict)
    #: How many there were of each kind, with each outcome.
    operations: Counter[tuple[str, str]] = field(default_factory=Counter)
    calls: list[Call] = field(default_factory=list)
    grants: list[GrantChange] = field(default_factory=list)
    #: What the labs' manager may grant to them in all, by product.
    allocations: dict[str, int] = field(default_factory=dict)
    bookings: list[Period] = field(default_factory=list)
    windows: list[Period] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    visits: list[Visit] = field(default_factory=list)
    #: Each launch that asked for what was not offered to its user, and the answer's status.
    misuses: list[tuple[str, int]] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    #: Each request that got a 500.
    crashes: list[str] = field(default_factory=list)
    #: Each request that was refused although nothing was wrong with it, with the answer.
    surprises: list[tuple[str, str]] = field(default_factory=list)
    #: Each request whose answer had a stored credential in it.
    disclosures: list[str] = field(default_factory=list)

    faults: list[Fault] = field(default_factory=list)
    #: From each fault that can hide the cluster from the portal, until the portal reports contact.
    outages: list[tuple[float, float]] = field(default_factory=list)
    #: When the system settled after the faults, or the wait timed out. Then all is released.
    rested_at: float = math.inf

    workloads: list[Workload] = field(default_factory=list)
    ledger: list[Interval] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    #: The last state of each volume, by name.
    volumes: dict[str, str] = field(default_factory=dict)
    #: The GPUs that pods from outside the portal held at the end, and the portal's count of them.
    outside: tuple[int, int] = (0, 0)

    #: The objects that have to go with their workloads.
    things: list[ObjectRecord] = field(default_factory=list)
    #: Namespaces, the claims of volumes, and bystanders: objects that the portal did not make.
    lasting: list[ObjectRecord] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    #: What the portal's account may do in namespaces that are no project's.
    rights: list[str] = field(default_factory=list)
    #: The first and last of each stretch of revisions that the witness missed.
    gaps: list[tuple[int, int]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._indexes: dict[tuple[str, ...], tuple[int, dict[Any, list[Any]]]] = {}

    def where(self, records: str, **wanted: object) -> list[Any]:
        """Look up records in the list of that name, through an index that follows its growth."""
        rows, which = getattr(self, records), (records, *wanted)
        size, index = self._indexes.get(which, (0, {}))
        if size != len(rows):
            size, index, key = len(rows), defaultdict(list), attrgetter(*wanted)
            for row in rows[:size]:
                index[key(row)].append(row)
            self._indexes[which] = size, index
        values = tuple(wanted.values())
        return index.get(values if len(values) > 1 else values[0], [])

    def calls_to(self, name: str, *verbs: str) -> list[Call]:
        return [call for call in self.where("calls", name=name) if call.verb in verbs]

    def things_of(self, name: str, *kinds: str) -> list[ObjectRecord]:
        return [thing for thing in self.where("things", name=name) if thing.kind in kinds]

    @property
    def was_upgraded(self) -> bool:
        return bool(self.where("faults", kind=UPGRADE))

    def role_of(self, order: LaunchOrder) -> str:
        return self.projects.get(order.project, Project(order.project)).role

    def members(self, *names: str) -> list[str]:
        """The names of these workloads, with each array's members in place of the array."""
        sizes = ((name, self.arrays[name].count if name in self.arrays else 0) for name in names)
        return [m for name, size in sizes for m in [f"{name}-{i}" for i in range(size)] or [name]]

    def ends_of(self, *names: str) -> list[Entry]:
        """How each of `members` finished. One that never did, does so at infinity."""
        found = (w for name in self.members(*names) for w in self.where("workloads", name=name))
        return [workload.end or Entry(math.inf, "", "") for workload in found]

    def limits(self, order: LaunchOrder, start: float, end: float) -> list[int]:
        """Each count that its grant may have had at some moment from `start` to `end`."""
        changes = self.where("grants", project=order.project, product=order.product)
        first = max(bisect_left(changes, start, key=attrgetter("answered")) - 1, 0)
        last = bisect_right(changes, end, key=attrgetter("sent"))
        return [change.count for change in changes[first:last]]

    def bookings_for(self, order: LaunchOrder, start: float, end: float) -> list[Period]:
        """Those in which it may have been admitted at some moment from `start` to `end`."""
        own = self.where("bookings", project=order.project, product=order.product)
        return [booking for booking in own if booking.may_cover(start, end)]

    def was_being_deleted(self, namespace: str, start: float, end: float) -> bool:
        """Return True if the namespace may have been on its way out from `start` to `end`."""
        return any(
            each.may_have_shown("removed", end) and start <= each.went.latest
            for each in self.where("lasting", kind="Namespace", name=namespace)
        )

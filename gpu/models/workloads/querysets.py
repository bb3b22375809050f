"""Who may see which workloads, and the filters and annotations that lists and admission use."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Self

from django.db import models
from django.db.models import Exists, F, OuterRef, Prefetch, Q, Window
from django.db.models.functions import RowNumber

from gpu.models.projects.projects import Membership, Project, not_hidden_from
from gpu.models.projects.users import Actor, User
from gpu.models.scheduling.stops import stops_column
from gpu.rules.scheduling.forecast import FORECAST_FIELDS
from gpu.rules.states import (
    ACTIVE,
    FINISHED,
    HOLDING,
    WAITING,
    State,
)

if TYPE_CHECKING:
    from gpu.models.workloads.workloads import Workload  # noqa: F401

#: In a project with a fair queue, this is the order of each member's own workloads.
QUEUE_ORDER = ("-queue_priority", "state_since", "id")
_PREEMPTIBLE = Q(spec__contains={"preemptible": True})
#: It names the other states, because an index cannot find the rows that are not finished.
_UNFINISHED = Q(state__in=sorted(set(State) - set(FINISHED)))
IN_QUEUE = Q(state=State.QUEUED.value, is_eligible=True)

LIST_COLUMNS = [
    *("name", "kind", "units", "state", "reason", "state_since", "kueue_position"),
    *("holds_place", "owner__username", "product__name", *FORECAST_FIELDS),
    *("is_eligible", "array", "array_index"),
    *("run__held_from", "run__held_until"),
    *("run__quiet_since", "run__measured_at", "run__active_at", "run__snoozed_until"),
    *("project__idle_policy", "project__idle_after", "project__idle_warning"),
    *("product__idle_policy", "product__idle_after", "product__idle_warning"),
]


def _owner_is_gone() -> Q:
    """Match unfinished workloads whose owner is disabled or has left the project."""
    member = Membership.objects.filter(project=OuterRef("project"), user=OuterRef("owner"))
    # A subquery, because a join would also be part of `count()` and make it read every row.
    owner = User.objects.filter(pk=OuterRef("owner"))
    gone = Q(Exists(owner.filter(is_active=False))) | Q(
        ~Exists(member), ~Exists(owner.filter(is_staff=True))
    )
    return _UNFINISHED & gone


class WorkloadQuerySet(models.QuerySet["Workload"]):
    def visible_to(self, actor: Actor) -> Self:
        # The same as `Project.objects.visible_to`, with one table fewer for PostgreSQL to plan.
        workloads = self.filter(project=actor.only_project) if actor.only_project else self.all()
        if not actor.needs_membership:
            return workloads
        own = Membership.objects.filter(user=actor.user).values("project")
        return workloads.filter(not_hidden_from(actor), project__in=own)

    def names_for(self, actor: Actor) -> str:
        """Name a few of them for a message, but none that the actor cannot see."""
        if not self.exists():
            return ""
        names = self.visible_to(actor).values_list("name", flat=True)[:5]
        return ", ".join(names) or "other members' workloads"

    def unfinished(self) -> Self:
        return self.filter(_UNFINISHED)

    def holding(self) -> Self:
        return self.filter(state__in=HOLDING)

    def active(self) -> Self:
        return self.filter(state__in=ACTIVE)

    def waiting(self) -> Self:
        return self.filter(IN_QUEUE | Q(state=State.PENDING, reason__in=WAITING))

    def queued(self) -> Self:
        return self.filter(state=State.QUEUED).order_by(*QUEUE_ORDER)

    def in_queue(self) -> Self:
        """The queued workloads that admission reads: by priority, and then oldest first."""
        return self.filter(IN_QUEUE).order_by(*QUEUE_ORDER)

    def ineligible(self) -> Self:
        """The queued workloads that wait for something else before they join the queue."""
        return self.filter(state=State.QUEUED, is_eligible=False)

    def preemptible(self) -> Self:
        return self.filter(_PREEMPTIBLE)

    def in_booking(self, booking: int | None = None) -> Self:
        """Keep the workloads that use this booking or, by default, any."""
        if booking is None:
            return self.filter(spec__booking__gte=1)
        return self.filter(spec__contains={"booking": booking})

    def standalone(self) -> Self:
        """Leave out the members of arrays."""
        return self.filter(array=None)

    def one_for_each_array(self) -> Self:
        """Keep only the first member of each array, to stand for the others in a list."""
        members = self.filter(array__isnull=False).order_by("array_id", "array_index")
        return self.filter(Q(array=None) | Q(pk__in=members.distinct("array_id").values("pk")))

    def first_of_each_queue_group(self, count: int) -> "WorkloadQuerySet":
        """The first `count` queued workloads of each `queue_group`, sorted as `in_queue` does."""
        number = Window(
            RowNumber(), partition_by=[F("project"), F("queue_group")], order_by=QUEUE_ORDER
        )
        first = self.in_queue().alias(number=number).filter(number__lte=count)
        # Only ids pass through the window function, so PostgreSQL can read the index alone.
        return self.model.objects.filter(pk__in=first.order_by().values("pk")).order_by(
            *QUEUE_ORDER
        )

    def listed(self) -> Self:
        """Load only the columns that a table shows. Columns take most of a list query's time."""
        shown = self.select_related("owner", "project", "product", "run")
        shown = shown.annotate(is_preemptible=_PREEMPTIBLE)
        return shown.only(*LIST_COLUMNS).with_flags().with_stops()

    def flagged(self) -> Self:
        """Unfinished, with an owner who is disabled or has left the project."""
        return self.filter(_owner_is_gone())

    def with_flags(self) -> Self:
        """Annotate `is_flagged`, so that it needs no query for each workload."""
        return self.annotate(is_flagged=_owner_is_gone())

    def with_stops(self) -> Self:
        """Annotate `stop_rows`, so that `pending_stops` needs no query for each workload."""
        return self.annotate(stop_rows=stops_column())

    def in_full(self, only: Collection[str] = ()) -> Self:
        """Load the related rows and the stops too: all columns but the run's log, or `only` these.

        The projects take a query of their own. PostgreSQL plans the two queries several times
        faster than one join of all the tables.
        """
        workloads = self.select_related("product", "owner", "run").with_stops()
        projects = Project.objects.select_related("status", "cluster__status")
        if only:
            of_project = [name for name in only if name.startswith("project__")]
            workloads = workloads.only("project", *set(only).difference(of_project))
            projects = projects.only(*(name.removeprefix("project__") for name in of_project))
        else:
            workloads = workloads.defer("run__log_tail", "run__log_marks")
        return workloads.prefetch_related(Prefetch("project", projects))

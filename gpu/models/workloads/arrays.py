import uuid
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from django.db import models
from django.db.models import Count, Exists, F, Func, OuterRef, Q, Subquery
from django.urls import reverse
from django.utils import timezone

from gpu.models.catalog.products import Product
from gpu.models.fields import values
from gpu.models.projects.personal_names import PersonalName
from gpu.models.projects.projects import Project, not_hidden_from
from gpu.models.projects.users import Actor, User
from gpu.models.workloads.querysets import WorkloadQuerySet
from gpu.models.workloads.specs import HasSpec
from gpu.models.workloads.workloads import Workload
from gpu.rules.states import FINISHED, HOLDING, Role, State
from gpu.rules.workloads.arrays import (
    MAX_ARRAY_NAME,
    NOT_ADMITTED_BY_KUEUE,
    ParameterGrid,
    count_ended,
    describe_counts,
    state_of,
)


def _queue_messages(array: Any) -> "models.QuerySet[Workload, str]":
    """The messages of an array's queued members, starting with the one that has its place."""
    queued = Workload.objects.filter(array=array, state=State.QUEUED)
    return queued.order_by("-is_eligible", "-array_index").values_list("message", flat=True)


class ArrayQuerySet(models.QuerySet["Array"]):
    def visible_to(self, actor: Actor) -> Self:
        projects = Project.objects.visible_to(actor).values("pk")
        return self.filter(not_hidden_from(actor), project__in=projects)

    def in_full(self) -> Self:
        return self.select_related("project__status", "project__cluster", "product", "owner")

    def with_messages(self) -> Self:
        """Annotate `queue_message`, so that a list needs no query for each array."""
        return self.annotate(queue_message=Subquery(_queue_messages(OuterRef("pk"))[:1]))

    def unfinished(self) -> Self:
        return self.exclude(outcome__in=FINISHED)

    def due(self) -> Self:
        """The arrays whose next member should enter the queue, or whose end is not yet recorded."""
        members = Workload.objects.filter(array=OuterRef("pk")).order_by()
        count = Func(F("pk"), function="COUNT", output_field=models.IntegerField())
        holding = Subquery(members.holding().values(count=count))
        # Kueue has a queue of its own, in which an array also takes only one place.
        in_kueue = members.filter(state=State.PENDING, reason__in=NOT_ADMITTED_BY_KUEUE)
        has_next = Q(
            Exists(members.ineligible()),
            ~Exists(members.in_queue()),
            Q(max_parallel=None) | Q(max_parallel__gt=holding),
            Q(project__local_queue="") | ~Exists(in_kueue),
            is_eligible=True,
            project__archived_at=None,
        )
        has_ended = ~Exists(members.filter(state__in=[State.QUEUED, *HOLDING]))
        # A stopped array ends a second time, when its last stopped member is released.
        is_recorded = Q(Exists(members.filter(state=State.STOPPED)), outcome=State.STOPPED)
        return self.unfinished().filter(has_next | (has_ended & ~is_recorded))


class Array(HasSpec, PersonalName):
    """Many jobs from one launch. Its members are ordinary workloads."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="arrays", db_index=False)
    owner = models.ForeignKey(User, models.PROTECT, related_name="arrays")
    product = models.ForeignKey(Product, models.PROTECT, related_name="arrays")
    name = models.CharField(max_length=MAX_ARRAY_NAME)
    #: The `Definition` that its members share, without their own variables.
    spec = models.JSONField()
    size = models.PositiveIntegerField("members")
    #: Pairs of a variable and its values. A JSON object would not keep their order.
    parameters = models.JSONField(default=list)
    max_parallel = models.PositiveIntegerField(null=True)
    created_at = models.DateTimeField(default=timezone.now)

    #: While this is False, none of its members enters the queue.
    is_eligible = models.BooleanField(default=True)
    #: The state in which it ended, and when. Empty while any member waits or holds a GPU.
    outcome = models.CharField(max_length=20, blank=True)
    ended_at = models.DateTimeField(null=True)
    #: Who asked for the whole array to stop or be released.
    ended_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", db_index=False)

    idempotency_key = models.CharField(max_length=200, blank=True)
    request_digest = models.CharField(max_length=64, blank=True)

    objects = ArrayQuerySet.as_manager()

    class Meta:
        ordering = ["-created_at"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                condition=~Q(outcome__in=values(FINISHED)) & Q(has_personal_name=False),
                name="array_name_is_unique_until_finished",
            ),
            models.UniqueConstraint(
                fields=["project", "owner", "name"],
                condition=~Q(outcome__in=values(FINISHED)) & Q(has_personal_name=True),
                name="personal_array_name_is_unique_until_finished",
            ),
            models.UniqueConstraint(
                fields=["project", "owner", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="one_array_an_idempotency_key",
            ),
        ]
        indexes = [
            models.Index(fields=["project", "-created_at"], name="arrays_of_a_project"),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("array", args=[self.pk])

    @property
    def grid(self) -> ParameterGrid:
        return ParameterGrid(self.size, dict(self.parameters))

    @property
    def members(self) -> WorkloadQuerySet:
        """One workload for each index. A failed one is left out once it has been retried."""
        return Workload.objects.filter(array=self, is_retried=False)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of members in each state, zeros included."""
        return _counts_of([self])[self.pk]

    @cached_property
    def queue_message(self) -> str | None:
        """Why its next member waits."""
        return _queue_messages(self.pk).first()

    @property
    def state(self) -> State:
        return state_of(self.counts)

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    @property
    def ended_count(self) -> int:
        return count_ended(self.counts)

    @property
    def summary(self) -> str:
        return describe_counts(self.counts)

    def is_managed_by(self, actor: Actor, role: Role | None) -> bool:
        return actor.manages(self.owner_id, role)


def with_counts(arrays: Iterable[Array]) -> list[Array]:
    """Return the arrays, with the `counts` of all of them loaded in one query."""
    arrays = list(arrays)
    counts = _counts_of(arrays)
    for array in arrays:
        array.counts = counts[array.pk]
    return arrays


def _counts_of(arrays: list[Array]) -> dict[uuid.UUID, dict[str, int]]:
    counts = {array.pk: dict.fromkeys(values(tuple(State)), 0) for array in arrays}
    members = Workload.objects.filter(array__in=arrays, is_retried=False).order_by()
    for array, state, count in members.values_list("array", "state").annotate(n=Count("*")):
        counts[array][state] = count
    return counts

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.models import Func, Q
from django.db.models.functions import MD5, Cast, Concat
from django.urls import reverse
from django.utils import timezone

from gpu.models.catalog.products import Product
from gpu.models.fields import choices, values
from gpu.models.projects.personal_names import PersonalName
from gpu.models.projects.projects import Project
from gpu.models.projects.users import Actor, User
from gpu.models.scheduling.stops import read_stop, stops_of_run
from gpu.models.scheduling.time_limits import idle_terms
from gpu.models.workloads.positions import positions_in
from gpu.models.workloads.querysets import IN_QUEUE, QUEUE_ORDER, WorkloadQuerySet
from gpu.models.workloads.specs import HasSpec
from gpu.rules.scheduling.forecast import FORECAST_FIELDS, Forecast
from gpu.rules.scheduling.idleness import RECLAIMING, Idleness, IdlePolicy, IdleTerms
from gpu.rules.scheduling.stops import PendingStop, describe_losses
from gpu.rules.states import (
    ACTIVE,
    FINISHED,
    HOLDING,
    TROUBLED,
    WAITING,
    WASTEFUL,
    Kind,
    Reason,
    Role,
    State,
    Status,
)
from gpu.rules.text.names import MAX_NAME, with_suffix

if TYPE_CHECKING:
    from gpu.models.workloads.runs import Run


def _queue_group() -> Func:
    """A hash of everything about a workload that admission looks at."""
    columns = ["product", "kind", "owner", "units", "demand", "spec__claims", "spec__preemptible"]
    columns += ["spec__booking", "spec__max_runtime", "spec__products", "spec__min_gpu_memory"]
    columns += ["spec__lease", "spec__grace_period", "spec__workers", "spec__sleep_after"]
    texts = [Cast(column, models.TextField()) for column in columns]
    parts = [part for text in texts for part in (text, models.Value("/"))]
    return MD5(Concat(*parts, output_field=models.TextField()))


class Workload(HasSpec, PersonalName):
    class Disk(models.TextChoices):
        KEPT = "kept"
        DOOMED = "doomed"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="workloads", db_index=False)
    owner = models.ForeignKey(User, models.PROTECT, related_name="workloads", db_index=False)
    product = models.ForeignKey(Product, models.PROTECT, related_name="workloads")
    name = models.CharField(max_length=MAX_NAME)
    kind = models.CharField(max_length=20, choices=choices(Kind))
    spec = models.JSONField()
    units = models.PositiveIntegerField()
    #: What it takes from a quota while it holds entitlement, by quota key.
    demand = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)

    array = models.ForeignKey(
        "Array", models.PROTECT, null=True, related_name="workloads", db_index=False
    )
    array_index = models.PositiveIntegerField(null=True)
    #: It failed, and a newer workload has taken its index in the array.
    is_retried = models.BooleanField(default=False, db_default=False)

    #: Incremented by each start, stop, edit or release, so that a write based on an older read is
    #: dropped.
    generation = models.PositiveIntegerField(default=0)
    #: The status that it takes once its objects are gone. Set while it is releasing.
    ending = models.JSONField(null=True, blank=True)
    #: Who last asked for it to stop or be released. Null if that was the portal.
    ended_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+", db_index=False)
    #: The present run, or the last one.
    run = models.OneToOneField("Run", models.PROTECT, null=True, related_name="+")

    state = models.CharField(max_length=20, choices=choices(State))
    reason = models.CharField(max_length=40, choices=choices(Reason))
    message = models.TextField()
    detail = models.TextField("the cluster's words", blank=True)
    state_since = models.DateTimeField(default=timezone.now)
    #: Queued workloads that share this value ask for the same things. If one cannot start, none
    #: of the later ones can, so admission reads only the first few of each group.
    queue_group = models.GeneratedField(
        expression=_queue_group(), output_field=models.TextField(), db_persist=True
    )
    #: While it is queued: False if it has not joined the queue yet, so admission ignores it.
    is_eligible = models.BooleanField(default=True, db_default=True)
    #: While it is queued: whether later workloads of its product have to wait for it.
    holds_place = models.BooleanField(default=False)
    #: While it is queued: above 0 if it was moved to the front. The highest goes first.
    queue_priority = models.PositiveIntegerField(default=0, db_default=0)
    #: Its position in Kueue's queue, while it waits there.
    kueue_position = models.PositiveIntegerField(null=True, db_column="queue_position")
    #: While it waits: how many wait before it, and an estimate of its start.
    ahead = models.PositiveIntegerField(null=True)
    expected_start = models.DateTimeField(null=True)
    #: The rest of its `Forecast`. They mean nothing while `ahead` is null.
    likely_from = models.DateTimeField(null=True)
    likely_until = models.DateTimeField(null=True)
    latest_start = models.DateTimeField(null=True)

    #: When the periodic resync enqueues its reconcile task again. Null once it has converged.
    due_at = models.DateTimeField(null=True)
    #: When it gives up if it has no GPU by then.
    wait_until = models.DateTimeField(null=True)

    #: Roughly when a call last reached it. Kept for a service that sleeps or has an endpoint.
    called_at = models.DateTimeField(null=True)

    #: A virtual machine's disk outlives its runs. Empty while there is none.
    disk = models.CharField(max_length=10, choices=Disk, blank=True)

    idempotency_key = models.CharField(max_length=200, blank=True)
    request_digest = models.CharField(max_length=64, blank=True)

    #: What tells it from the others in a list. Not stored: see `add_parameters`.
    parameters: Sequence[str] = ()

    objects = WorkloadQuerySet.as_manager()

    class Meta:
        ordering = ["-created_at"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                condition=~Q(state__in=values(FINISHED)) & Q(has_personal_name=False),
                name="name_is_unique_until_finished",
            ),
            models.UniqueConstraint(
                fields=["project", "owner", "name"],
                condition=~Q(state__in=values(FINISHED)) & Q(has_personal_name=True),
                name="personal_name_is_unique_until_finished",
            ),
            models.UniqueConstraint(
                fields=["project", "owner", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="one_workload_an_idempotency_key",
            ),
            models.CheckConstraint(
                condition=~Q(state__in=values(HOLDING)) | Q(run__isnull=False),
                name="holding_takes_a_run",
            ),
            models.CheckConstraint(
                condition=~Q(state=State.RELEASING.value) | Q(ending__isnull=False),
                name="releasing_knows_its_end",
            ),
            models.UniqueConstraint(
                fields=["array", "array_index"],
                condition=Q(array__isnull=False, is_retried=False),
                name="one_member_an_index",
            ),
        ]
        indexes = [
            models.Index(fields=["project", "-created_at"], name="workloads_of_a_project"),
            models.Index(fields=["-created_at"], name="workloads_by_age"),
            models.Index(fields=["state", "project"], name="workloads_by_state"),
            models.Index(fields=["project", "-state_since"], name="workloads_lately_changed"),
            models.Index(fields=["owner", "-created_at"], name="workloads_of_an_owner"),
            models.Index(
                fields=["name"], opclasses=["varchar_pattern_ops"], name="workloads_by_name"
            ),
            models.Index(
                fields=["due_at"], condition=Q(due_at__isnull=False), name="workloads_due"
            ),
            models.Index(
                fields=["wait_until"], condition=Q(wait_until__isnull=False), name="workloads_timed"
            ),
            models.Index(
                fields=["project", "queue_group", *QUEUE_ORDER],
                include=["product"],
                condition=IN_QUEUE,
                name="workloads_queued_by_group",
            ),
            models.Index(
                fields=["project", "product", "owner", *QUEUE_ORDER],
                include=["units"],
                condition=Q(state=State.QUEUED.value, holds_place=True),
                name="workloads_queued_in_place",
            ),
            models.Index(
                fields=["array", "state", "is_eligible", "array_index"],
                include=["is_retried"],
                condition=Q(array__isnull=False),
                name="workloads_of_an_array",
            ),
            models.Index(
                fields=["project", "-created_at"],
                include=["state", "owner"],
                condition=Q(array=None),
                name="workloads_standalone",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("workload", args=[self.pk])

    @property
    def object_name(self) -> str:
        """The name of its objects on the cluster, where a project's members share a namespace."""
        if not self.has_personal_name:
            return self.name
        return with_suffix(self.name, f"-{str(self.pk)[:8]}")

    @property
    def present_run(self) -> "Run":
        """The run of a workload that holds entitlement. A constraint ensures that it has one."""
        assert self.run is not None
        return self.run

    @property
    def node(self) -> str:
        """The node where it runs, or ran until it finished. Empty while stopped or queued."""
        between_runs = self.state in (State.STOPPED, State.QUEUED)
        return self.run.node if self.run and not between_runs else ""

    @property
    def time_running(self) -> timedelta | None:
        """For how long its latest run has had its GPUs. None if it has not got them."""
        if self.run is None or self.run.held_from is None:
            return None
        return (self.run.held_until or timezone.now()) - self.run.held_from

    @property
    def status(self) -> Status:
        return Status(State(self.state), Reason(self.reason), self.message, self.detail)

    @property
    def ending_status(self) -> Status:
        stored: Any = self.ending
        return Status(
            **stored | {"state": State(stored["state"]), "reason": Reason(stored["reason"])}
        )

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE

    @property
    def is_holding(self) -> bool:
        return self.state in HOLDING

    @property
    def is_asleep(self) -> bool:
        """True if it sleeps or is going to sleep, so that the next call starts it."""
        # While it is releasing, its own reason can be whatever holds up the cleanup.
        status = self.ending_status if self.state == State.RELEASING else self
        return status.reason == Reason.SLEEPING

    @property
    def is_out_of_service(self) -> bool:
        """True if it has ended or is ending, and will not start again by itself."""
        state = self.ending_status.state if self.state == State.RELEASING else self.state
        return state in (State.STOPPED, *FINISHED) and not self.is_asleep

    @property
    def is_troubled(self) -> bool:
        return self.reason in TROUBLED

    @property
    def is_wasteful(self) -> bool:
        """True if it holds its GPU, but keeps crashing or cannot start."""
        return self.state == State.PENDING and self.reason in WASTEFUL

    @cached_property
    def stop_rows(self) -> list[dict[str, str]]:
        return list(stops_of_run(self.run_id))

    def forget_stops(self) -> None:
        """Clear the cached stops, so that they are read again when next needed."""
        vars(self).pop("stop_rows", None)

    @property
    def pending_stops(self) -> list[PendingStop]:
        """Its stops, earliest first. A stop for crashing is listed only while it is crashing."""
        stops = sorted(map(read_stop, self.stop_rows)) if self.is_active else []
        return [stop for stop in stops if stop.reason != Reason.CRASHING or self.is_wasteful]

    @property
    def next_stop(self) -> PendingStop | None:
        return next(iter(self.pending_stops), None)

    def stop_for(self, reason: Reason) -> PendingStop | None:
        return next((stop for stop in self.pending_stops if stop.reason == reason), None)

    @property
    def losses(self) -> str:
        """What a stop loses and what it keeps."""
        return describe_losses(self.definition)

    @property
    def is_waiting(self) -> bool:
        return (self.state == State.QUEUED and self.is_eligible) or (
            self.state == State.PENDING and self.reason in WAITING
        )

    @property
    def queue_position(self) -> int | None:
        """Its position in the project's queue or in Kueue's. 1 is next."""
        if self.state != State.QUEUED:
            return self.kueue_position
        return self.place_in_queue if self.holds_place else None

    @cached_property
    def place_in_queue(self) -> int | None:
        return positions_in([(self.project_id, self.product_id)], ids=[self.pk]).get(self.pk)

    @property
    def forecast(self) -> Forecast | None:
        if self.ahead is None or not self.is_waiting:
            return None
        return Forecast(*(getattr(self, name) for name in FORECAST_FIELDS))

    @property
    def expires_at(self) -> datetime | None:
        """The end of its lease."""
        stop = self.stop_for(Reason.LEASE_ENDED)
        return stop.at if stop else None

    @property
    def idleness(self) -> Idleness:
        terms, stop = idle_terms(self.project, self.product), self.stop_for(Reason.IDLE)
        # Stopping a notebook that has no home would erase its files.
        if terms.policy in RECLAIMING and self.kind == Kind.NOTEBOOK and not self.definition.home:
            terms = replace(terms, policy=IdlePolicy.REPORT)
        return replace(self._activity(terms), reclaim_at=stop.at if stop else None)

    @property
    def idle_since(self) -> datetime | None:
        return self._activity(idle_terms(self.project, self.product)).since(timezone.now())

    def _activity(self, terms: IdleTerms) -> Idleness:
        run = self.run
        if run is None or not self.is_active:
            return Idleness(terms)
        # The GPU is quiet while the image is pulled, so idle time counts from the last state
        # change.
        active_at = max(self.state_since, run.active_at or self.state_since)
        return Idleness(terms, run.quiet_since, run.measured_at, active_at, run.snoozed_until)

    @cached_property
    def is_flagged(self) -> bool:
        return Workload.objects.flagged().filter(pk=self.pk).exists()

    def is_managed_by(self, actor: Actor, role: Role | None) -> bool:
        return actor.manages(self.owner_id, role)


def with_positions(workloads: Iterable[Workload]) -> list[Workload]:
    """Load the `queue_position` of all these workloads in one query."""
    listed = list(workloads)
    placed = [each for each in listed if each.state == State.QUEUED and each.holds_place]
    queues = {(each.project_id, each.product_id) for each in placed}
    positions = positions_in(queues, ids=[each.pk for each in placed])
    for workload in placed:
        workload.place_in_queue = positions.get(workload.pk)
    return listed


class WorkloadEvent(models.Model):
    """One line of a workload's timeline: a change of its state or reason."""

    workload = models.ForeignKey(Workload, models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    state = models.CharField(max_length=20, choices=choices(State))
    reason = models.CharField(max_length=40, choices=choices(Reason))
    message = models.TextField()
    detail = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}"

    @property
    def is_troubled(self) -> bool:
        return self.reason in TROUBLED

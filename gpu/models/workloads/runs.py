import uuid
from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from gpu.backends import BACKENDS, Backend
from gpu.backends.base import RenderContext
from gpu.models.encryption import decrypt
from gpu.models.projects.projects import Project, not_hidden_from
from gpu.models.projects.users import Actor
from gpu.models.workloads.specs import HasSpec
from gpu.models.workloads.workloads import Workload
from gpu.rules.catalog.products import ProductSpec, Replacement, Scheduling
from gpu.rules.diagnosis.snapshots import PodHistory
from gpu.rules.kube.activation import CONTROLLER_KINDS
from gpu.rules.kube.objects import Obj
from gpu.rules.kube.ownership import RunIdentity
from gpu.rules.workloads.routes import Route, RouteSettings


class RunQuerySet(models.QuerySet["Run"]):
    def visible_in(self, project: Project, actor: Actor) -> Self:
        """The runs of a project that the actor can see, with no join unless it is private."""
        runs = self.filter(project=project)
        return runs.filter(workload__owner=actor.user) if project.hides_others_from(actor) else runs

    def visible_to(self, actor: Actor) -> Self:
        projects = Project.objects.visible_to(actor)
        return self.filter(not_hidden_from(actor, "workload__owner"), project__in=projects)


class Run(HasSpec, models.Model):
    """One start of a workload. Runs are the history, so nothing deletes them by cascade."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    workload = models.ForeignKey(Workload, models.PROTECT, related_name="runs")
    #: A copy of the workload's project, so that an index can find a project's recent runs.
    project = models.ForeignKey(Project, models.PROTECT, related_name="runs", db_index=False)
    #: The definition and the product as they were at admission. Only a job's time limit, in
    #: `spec`, can be raised afterwards.
    spec = models.JSONField()
    terms = models.JSONField()
    scheduling = models.JSONField()
    #: The types of object that it has on the cluster, each owner before what it owns.
    types = models.JSONField()
    #: The UID of each object that was created for it, by kind.
    uids = models.JSONField(default=dict)

    admitted_at = models.DateTimeField(default=timezone.now)
    activated_at = models.DateTimeField(null=True)
    #: When its gate was created: the object that a job on a shared slice, or a pod that runs as
    #: root, waits for before it starts.
    sealed_at = models.DateTimeField(null=True)
    #: When the portal let all of a job's workers start. See `rules.diagnosis.gangs`.
    gate_opened_at = models.DateTimeField(null=True)
    held_from = models.DateTimeField("GPU held from", null=True)
    held_until = models.DateTimeField("GPU held until", null=True)
    ended_at = models.DateTimeField(null=True)
    #: When it began to crash or to fail its image pull, and roughly when it last did.
    troubled_since = models.DateTimeField(null=True)
    troubled_at = models.DateTimeField(null=True)
    #: What was wrong the last time, such as "Its command keeps ending." A stop's warning quotes it.
    trouble_cause = models.TextField(blank=True, default="", db_default="")
    #: When its exit code and log were saved, ahead of the deletion of its objects.
    preserved_at = models.DateTimeField(null=True)
    #: Its lease in seconds, as admitted. It counts from `running_since`.
    lease = models.PositiveIntegerField(null=True)
    running_since = models.DateTimeField(null=True)
    snoozed_until = models.DateTimeField(null=True)
    #: How often it has been snoozed since it last did any work.
    snoozes = models.PositiveSmallIntegerField(default=0)
    #: Roughly when a person or a script last worked with it through the gateway.
    active_at = models.DateTimeField(null=True)
    #: When each of its GPUs had a valid reading. It lags by minutes unless a stop waits for it.
    measured_at = models.DateTimeField(null=True)
    #: Since when all of them had been idle by then, with no gap. Null if busy or unknown.
    quiet_since = models.DateTimeField(null=True)
    #: It never ran: it is part of the demo's made-up history.
    is_sample = models.BooleanField(default=False)

    node = models.CharField(max_length=253, blank=True)
    #: The pod that serves its port, and the IP address of that pod or of its virtual machine.
    pod = models.CharField(max_length=253, blank=True)
    address = models.CharField(max_length=64, blank=True)
    #: The node of each worker's latest pod, by the pod's name. Metrics are found by these.
    pods = models.JSONField(default=dict)
    #: While only some of a job's workers are placed: the node of each of those.
    partial_nodes = models.JSONField(default=list, db_default=[])
    #: For a job's time limit: the rank and the seconds run of each pod that has ended, by UID.
    runtimes = models.JSONField(default=dict)
    #: The fields of a `PodHistory`, and when a node last failed to start one of its pods.
    pod_history = models.JSONField(default=dict, db_default={})
    node_fault_at = models.DateTimeField(null=True)
    #: If the run was ended to run again: the fields of the next run's `Replacement`, and the
    #: workload's `generation` to which they apply.
    successor = models.JSONField(default=dict, db_default={})
    #: The fields of a `rules.workloads.routes.Route`. Empty while the run has no route.
    route = models.JSONField(default=dict)
    #: For each of its endpoints, by name: why it has no Kubernetes Service, or "" if it has one.
    endpoint_services = models.JSONField(default=dict, db_default={})
    #: When an endpoint was last moved away from it.
    endpoint_moved_at = models.DateTimeField(null=True)
    sealed_app_token = models.TextField(blank=True, editable=False)
    #: The git commit that was checked out for its `source`.
    commit = models.CharField(max_length=64, blank=True)
    exit_code = models.IntegerField(null=True)
    log_tail = models.TextField(blank=True)
    #: The fields of the `rules.workloads.logs.TailIndex` for `log_tail`.
    log_marks = models.JSONField(default=dict)
    #: Its log was deleted after the retention period, and `log_tail` now only says so.
    log_deleted = models.BooleanField(default=False, db_default=False)

    objects = RunQuerySet.as_manager()

    class Meta:
        ordering = ["admitted_at"]
        constraints = [
            models.UniqueConstraint(
                fields=["workload"], condition=Q(ended_at=None), name="one_run_at_a_time"
            ),
        ]
        indexes = [
            models.Index(fields=["held_until"], name="runs_by_end"),
            models.Index(
                fields=["node_fault_at"],
                condition=Q(node_fault_at__isnull=False),
                name="runs_failed_by_nodes",
            ),
            models.Index(fields=["project", "held_until"], name="runs_of_a_project"),
        ]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def product_spec(self) -> ProductSpec:
        return ProductSpec(**self.terms)

    @property
    def history(self) -> PodHistory:
        return PodHistory(**self.pod_history)

    @property
    def replacement(self) -> Replacement:
        return Scheduling(**self.scheduling).replacement

    @property
    def is_replacement(self) -> bool:
        """True if it follows the run before it by the portal's decision, and not by a start."""
        return bool(Scheduling(**self.scheduling).replaces)

    @property
    def placement_timeout(self) -> int:
        return Scheduling(**self.scheduling).placement_timeout

    @property
    def backend_instance(self) -> Backend:
        return BACKENDS[self.terms["backend"]]

    @property
    def app_token(self) -> str:
        """The Jupyter token that keeps other pods out of a notebook. Empty for other kinds."""
        return self.sealed_app_token and decrypt(self.sealed_app_token)

    @property
    def may_have_pods(self) -> bool:
        """False until the controller's UID is stored, since nothing is activated before that."""
        return any(kind in self.uids for kind in CONTROLLER_KINDS)

    def route_under(self, settings: RouteSettings | None) -> Route | None:
        """Its route, unless that was made with other settings and is about to be replaced."""
        is_current = settings and self.route.get("settings") == settings.fingerprint
        return Route(**self.route) if is_current else None

    def manifest(self, identity: RunIdentity) -> list[Obj]:
        return self.backend_instance.render(
            RenderContext(
                self.product_spec, self.definition, identity, Scheduling(**self.scheduling)
            )
        )

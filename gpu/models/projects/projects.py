from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.urls import reverse

from gpu.models.catalog.clusters import GRACE_LIMITS, Cluster
from gpu.models.fields import (
    checking,
    choices,
    normalise_sizes,
    validate_object_name,
    validate_slug,
)
from gpu.models.projects.member_settings import MemberSettings
from gpu.models.projects.users import Actor, User
from gpu.models.quota.departments import Department, ManagerRole
from gpu.models.scheduling.time_limits import TimeLimits
from gpu.models.sql import one_or_none
from gpu.rules.quota.namespace_snapshots import NamespaceSnapshot
from gpu.rules.scheduling.queue_order import QueueOrder
from gpu.rules.states import QuotaMode, Role
from gpu.rules.text import names, quantities
from gpu.rules.workloads.definitions import NONROOT


class ProjectQuerySet(models.QuerySet["Project"]):
    def visible_to(self, actor: Actor) -> Self:
        projects = self.filter(memberships__user=actor.user) if actor.needs_membership else self
        return projects.filter(pk=actor.only_project) if actor.only_project else projects.all()

    def known_to(self, actor: Actor) -> Self:
        """Return the actor's own projects, and those of the departments that they manage.

        A manager sees a project's settings, people, grants, requests and usage. What is inside it,
        such as workloads, logs and secrets, follows `visible_to`.
        """
        if actor.is_staff or actor.only_project:
            return self.visible_to(actor)
        own = Membership.objects.filter(user=actor.user).values("project")
        managed = ManagerRole.objects.filter(user=actor.user).values("department")
        return self.filter(Q(pk__in=own) | Q(department__in=managed))

    def with_managed_quota(self) -> Self:
        managed = QuotaMode.MANAGED
        return self.filter(Q(quota_mode=managed) | Q(quota_mode="", cluster__quota_mode=managed))

    def administered_by(self, actor: Actor) -> Self:
        if actor.is_staff:
            return self.visible_to(actor)
        roles = Membership.objects.filter(user=actor.user, role=Role.ADMIN)
        return self.visible_to(actor).filter(pk__in=roles.values("project"))

    def with_status(self) -> Self:
        return self.select_related("status", "cluster__status", "budget")


class Project(TimeLimits, MemberSettings):
    slug = models.CharField(max_length=40, unique=True, validators=[validate_slug])
    name = models.CharField(max_length=100)
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="projects")
    department = models.ForeignKey(
        Department,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="projects",
        help_text="Its managers can then grant to the project, and see its usage.",
    )
    cost_centre = models.CharField(
        max_length=100,
        blank=True,
        default="",
        db_default="",
        help_text="Whom its statements are charged to, in your accounting system's words.",
    )
    namespace = models.CharField(
        max_length=63,
        blank=True,
        help_text="Leave it empty and the portal makes one. Or name one that exists.",
    )
    makes_namespace = models.BooleanField(default=False, editable=False)
    quota_mode = models.CharField(
        max_length=20,
        choices=choices(QuotaMode),
        blank=True,
        help_text="Leave it empty to follow the cluster.",
    )
    cpu_cap = models.CharField(
        "CPU cap", max_length=20, blank=True, help_text="Cores in all. Managed mode only."
    )
    memory_cap = models.CharField(
        "RAM cap", max_length=20, blank=True, help_text="Such as 256Gi. Managed mode only."
    )
    local_queue = models.CharField(
        "Kueue LocalQueue",
        max_length=63,
        blank=True,
        validators=[validate_object_name],
        help_text="Its jobs then go through Kueue, and may borrow.",
    )
    volcano_queue = models.CharField(
        "Volcano queue",
        max_length=63,
        blank=True,
        validators=[validate_object_name],
        help_text="Jobs with several workers then go through Volcano, if there is no "
        "LocalQueue. Often “default”.",
    )
    share_weight = models.PositiveIntegerField(
        default=1,
        db_default=1,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(1000)],
        help_text="When several projects want idle GPUs, each gets hours in proportion to this.",
    )
    queue_order = models.CharField(
        max_length=10,
        choices=[(QueueOrder.FAIR.value, "Fair"), (QueueOrder.FIFO.value, "First in, first out")],
        default=QueueOrder.FAIR.value,
        db_default=QueueOrder.FIFO.value,
        blank=True,
        help_text="In a fair queue, the member who has used a product least in the last seven "
        "days goes first.",
    )
    grant_grace = models.DurationField(
        "grace after a grant",
        null=True,
        blank=True,
        validators=GRACE_LIMITS,
        help_text="Such as 2h. Leave it empty to follow the cluster.",
    )
    storage_allowance = models.CharField(
        max_length=20, blank=True, help_text="Such as 2Ti. Leave it empty to follow the cluster."
    )
    uid = models.PositiveIntegerField(
        "user id",
        default=NONROOT,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="That its containers run as. Never 0.",
    )
    groups = ArrayField(
        models.PositiveIntegerField(validators=[MinValueValidator(1)]),
        verbose_name="group ids",
        size=16,
        default=list,
        blank=True,
        help_text="With commas between. The first is the primary one, and is given a writable "
        "volume's files. Empty means the same as the user id.",
    )
    allow_root = models.BooleanField(
        default=False,
        db_default=False,
        help_text="Members may then launch with “Run as root”, to install packages. That is root "
        "of the container's own user namespace, with no privilege on the machine.",
    )
    archived_at = models.DateTimeField(null=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    objects = ProjectQuerySet.as_manager()

    class Meta:
        ordering = ["slug"]
        constraints = [
            models.UniqueConstraint(
                fields=["cluster", "namespace"], name="one_project_a_namespace"
            ),
        ]

    def __str__(self) -> str:
        return self.slug

    def get_absolute_url(self) -> str:
        return reverse("project", args=[self.slug])

    def clean(self) -> None:
        self.uid = NONROOT if self.uid is None else self.uid
        self.share_weight = self.share_weight or 1
        self.queue_order = self.queue_order or QueueOrder.FAIR.value
        with checking() as problems:
            self.check_time_limits(problems)
            self.check_member_settings(problems)
            normalise_sizes(
                self,
                problems,
                cpu_cap=quantities.parse_cpu,
                memory_cap=quantities.parse_memory,
                storage_allowance=quantities.parse_storage,
            )
            with problems.on("namespace"):
                self.namespace = self.namespace and names.check_namespace(self.namespace)

    def validate_constraints(self, exclude: Collection[str] | None = None) -> None:
        with checking() as problems:
            sharers = Project.objects.filter(cluster=self.cluster_id, namespace=self.namespace)
            if other := sharers.exclude(pk=self.pk).first():
                problems["namespace"] = f"Project {other} uses {self.namespace} already."
        super().validate_constraints(exclude)

    @property
    def mode(self) -> QuotaMode:
        return QuotaMode(self.quota_mode or self.cluster.quota_mode)

    @property
    def grant_contact(self) -> str:
        """Whom a member should ask for GPUs."""
        is_delegated = self.department_id and self.mode is QuotaMode.MANAGED
        return "your department's managers" if is_delegated else self.cluster.contact

    @property
    def caps(self) -> dict[str, str]:
        caps = {"requests.cpu": self.cpu_cap, "requests.memory": self.memory_cap}
        return {key: amount for key, amount in caps.items() if amount}

    @property
    def grace(self) -> timedelta:
        return self.cluster.grant_grace if self.grant_grace is None else self.grant_grace

    @property
    def storage(self) -> int:
        """The total bytes that the project's own volumes may take."""
        return int(quantities.parse(self.storage_allowance or self.cluster.storage_allowance or 0))

    @property
    def new_home_bytes(self) -> int:
        default = self.cluster.home_size if self.cluster_id and not self.home_size else 0
        return super().new_home_bytes or int(quantities.parse(default))

    @property
    def is_stale(self) -> bool:
        return self.cluster.status.is_stale or bool(self.status.watch_error)

    @property
    def observed_at(self) -> datetime | None:
        """When the portal last knew that its view of the project's namespace was current."""
        if self.status.watch_error:
            return self.status.observed_at
        return self.cluster.status.observed_at

    def role_of(self, actor: Actor) -> Role | None:
        if actor.only_project not in (None, self.pk):
            return None
        if not actor.needs_membership:
            return Role.ADMIN
        role = self.memberships.filter(user=actor.user).values_list("role", flat=True).first()
        return Role(role) if role else None

    def hides_others_from(self, actor: Actor) -> bool:
        """Return True if the actor sees only what is their own here."""
        return self.private and self.role_of(actor) is not Role.ADMIN


class MembershipQuerySet(models.QuerySet["Membership"]):
    def visible_to(self, actor: Actor) -> Self:
        """In a private project, a member sees themselves and the admins."""
        shown = not_hidden_from(actor, "user", or_managed=True)
        return self.filter(shown | Q(role=Role.ADMIN)) if shown else self.all()


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=20, choices=choices(Role), default=Role.MEMBER.value)
    from_group = models.BooleanField(default=False, editable=False)
    ends_at = models.DateTimeField(
        null=True, blank=True, help_text="The member is removed at this time. Empty means never."
    )
    gpu_hours = models.DecimalField(
        "GPU-hours",
        max_digits=9,
        decimal_places=3,
        null=True,
        blank=True,
        validators=[MinValueValidator(0)],
        help_text="In place of the project's GPU-hours for each member, if it has such a limit.",
    )
    #: When the resync next looks at its end and its hours. Null while neither can change.
    review_at = models.DateTimeField(null=True, editable=False, db_index=True)

    objects = MembershipQuerySet.as_manager()

    class Meta:
        verbose_name = "member"
        constraints = [
            models.UniqueConstraint(fields=["project", "user"], name="one_role_a_project"),
        ]

    def __str__(self) -> str:
        return f"{self.user} in {self.project}"


def not_hidden_from(actor: Actor, owner: str = "owner", *, or_managed: bool = False) -> Q:
    """Match the rows that no private project hides from the actor.

    It does not check that the actor can see a row's project. `owner` names the field that says
    whose a row is. With `or_managed`, nothing is hidden in a department that the actor manages.
    """
    if not actor.needs_membership:
        return Q()
    hiding = Membership.objects.filter(user=actor.user, project__private=True)
    hiding = hiding.exclude(role=Role.ADMIN)
    if or_managed and not actor.only_project:
        managed = ManagerRole.objects.filter(user=actor.user).values("department")
        hiding = hiding.exclude(project__department__in=managed)
    return Q(**{owner: actor.user}) | ~Q(project__in=hiding.values("project"))


def visible_project(actor: Actor, slug: str) -> Project | None:
    return one_or_none(Project.objects.visible_to(actor).with_status().filter(slug=slug))


class NamespaceStatus(models.Model):
    """The observed and the synced state of a project's namespace.

    This is a separate row because admission locks the project's row.
    """

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="status")
    seen = models.JSONField(default=dict)
    #: When `seen` last changed or, if `watch_error` is set, when the watch began to fail.
    observed_at = models.DateTimeField(null=True)
    watch_error = models.TextField(blank=True)
    #: When the namespace and its quota next need to be written. Null if no write is due.
    sync_due_at = models.DateTimeField(null=True, db_index=True)
    sync_error = models.TextField(blank=True)
    quota_uid = models.CharField(max_length=64, blank=True)
    #: The limits that the portal last wrote, and when it last found them changed by someone else.
    quota_written = models.JSONField(null=True)
    quota_drifted_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"Status of {self.project}"

    @cached_property
    def snapshot(self) -> NamespaceSnapshot:
        return NamespaceSnapshot.from_json(self.seen)

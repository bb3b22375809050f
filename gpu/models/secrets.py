from django.db import models
from django.db.models import Q

from gpu.models.encryption import decrypt
from gpu.models.fields import checking, validate_slug
from gpu.models.projects import Project
from gpu.models.users import Actor, User
from gpu.models.workloads import WorkloadQuerySet
from gpu.rules.definitions import Definition
from gpu.rules.images import Login, parse_registry
from gpu.rules.states import Role


class Secret(models.Model):
    """A write-only value for a project's workloads or, with a registry, the password for that."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="secrets")
    name = models.CharField(max_length=40, validators=[validate_slug])
    owner = models.ForeignKey(User, models.PROTECT, related_name="+")
    registry = models.CharField(max_length=255, blank=True)
    username = models.CharField(max_length=255, blank=True)
    sealed_value = models.TextField(editable=False)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(fields=["project", "name"], name="one_secret_a_name"),
            models.UniqueConstraint(
                fields=["project", "registry"],
                condition=~Q(registry=""),
                name="one_login_a_registry",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        others = Secret.objects.filter(project=self.project_id).exclude(pk=self.pk)
        with checking() as problems:
            with problems.on("registry"):
                self.registry = self.registry and parse_registry(self.registry)
            if others.filter(name=self.name).exists():
                problems["name"] = "The project has a secret by this name. Replace its value."
            if self.registry and others.filter(registry=self.registry).exists():
                problems["registry"] = "The project has a login for it. Replace that one's value."
            if bool(self.registry) != bool(self.username):
                missing = "username" if self.registry else "registry"
                problems[missing] = "A login needs both a registry and a user name."
            elif ":" in self.username:
                problems["username"] = "A registry's user name cannot have a colon."

    def reveal(self) -> str:
        return decrypt(self.sealed_value)

    def login(self) -> Login:
        return Login(self.username, self.reveal())

    def is_managed_by(self, actor: Actor, role: Role | None) -> bool:
        return actor.manages(self.owner_id, role)

    def users(self) -> WorkloadQuerySet:
        """The workloads that would need it at their next start."""
        unfinished = self.project.workloads.unfinished()
        using = [
            pk
            for pk, spec in unfinished.values_list("pk", "spec")
            if self.name in (spec["pull_secret"], *Definition(**spec).secrets)
        ]
        return unfinished.filter(pk__in=using)

from itertools import count

from django.conf import settings
from django.db import models
from django.urls import reverse

from gpu.models.catalog.products import Product
from gpu.models.fields import checking, validate_slug
from gpu.models.projects.projects import Project
from gpu.models.projects.users import User
from gpu.models.workloads.specs import HasSpec
from gpu.models.workloads.workloads import Workload
from gpu.rules.states import Kind
from gpu.rules.text.names import with_suffix


class LaunchLink(HasSpec, models.Model):
    """A notebook's settings, behind an address from which each member launches their own copy."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="launch_links")
    #: Each member's notebook is named after it, and has it as its definition's `link`.
    name = models.CharField(max_length=40, validators=[validate_slug])
    product = models.ForeignKey(Product, models.CASCADE, related_name="+")
    #: The fields of a `Definition`.
    spec = models.JSONField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_link_a_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("launch-link", args=[self.project.slug, self.name])

    def clean(self) -> None:
        others = LaunchLink.objects.filter(project=self.project_id).exclude(pk=self.pk)
        with checking() as problems:
            if others.filter(name=self.name).exists():
                problems["name"] = "The project has a link by this name. Delete it first."

    @property
    def url(self) -> str:
        return f"{settings.PORTAL_URL}{self.get_absolute_url()}"

    def name_for(self, user: User) -> str:
        """A free name for a member's new notebook. Only in a private project can all have one."""
        wanted = self.name if self.project.private else with_suffix(self.name, f"-{user.pk}")
        scope = Workload(owner=user, has_personal_name=self.project.private).name_scope
        taken = set(
            self.project.workloads.unfinished().filter(scope).values_list("name", flat=True)
        )
        names = (with_suffix(wanted, f"-{n}") if n > 1 else wanted for n in count(1))
        return next(name for name in names if name not in taken)

    def notebook_of(self, user: User) -> Workload | None:
        """The member's notebook from this link, or from an earlier link of the same name."""
        own = self.project.workloads.unfinished().filter(owner=user, kind=Kind.NOTEBOOK)
        return (
            own.filter(spec__contains={"link": self.name}).in_full().order_by("created_at").first()
        )

from datetime import datetime
from typing import Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from gpu.models.fields import checking
from gpu.models.products import Product
from gpu.models.projects import Project
from gpu.models.users import Actor

MAX_COUNT = 100_000


class GrantQuerySet(models.QuerySet["Grant"]):
    def visible_to(self, actor: Actor) -> Self:
        return self.filter(project__in=Project.objects.visible_to(actor))


class Grant(models.Model):
    project = models.ForeignKey(Project, models.PROTECT, related_name="grants")
    product = models.ForeignKey(Product, models.PROTECT, related_name="grants")
    count = models.IntegerField(
        validators=[MinValueValidator(1), MaxValueValidator(MAX_COUNT)],
        help_text="Units that the project may hold at once. Grants add up.",
    )
    starts_at = models.DateTimeField("starts", null=True, blank=True)
    ends_at = models.DateTimeField("ends", null=True, blank=True)
    note = models.CharField(max_length=200, blank=True)
    revoked_at = models.DateTimeField(null=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    objects = GrantQuerySet.as_manager()

    class Meta:
        constraints = [
            models.CheckConstraint(condition=Q(count__gte=1), name="grant_gives_something"),
            models.CheckConstraint(
                condition=Q(ends_at__gt=F("starts_at")), name="grant_ends_after_it_starts"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.count} of {self.product} for {self.project}"

    def clean(self) -> None:
        with checking() as problems:
            if self.starts_at and self.ends_at and self.ends_at <= self.starts_at:
                problems["ends_at"] = "The end must come after the start."
            elif self.ends_at and self.pk is None and self.ends_at <= timezone.now():
                problems["ends_at"] = "This is in the past, so the grant would give nothing."
            project, product = getattr(self, "project", None), getattr(self, "product", None)
            if project and product and project.cluster_id not in (None, product.cluster_id):
                problems["product"] = f"{product} is not on the project's cluster."

    def phase_at(self, now: datetime) -> str:
        if self.revoked_at:
            return "revoked"
        if self.ends_at and self.ends_at <= now:
            return "ended"
        return "scheduled" if self.starts_at and now < self.starts_at else "active"

    @property
    def phase(self) -> str:
        return self.phase_at(timezone.now())

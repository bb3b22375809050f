"""Which usage a report counts."""

from dataclasses import dataclass, field, replace
from typing import Self
from uuid import UUID

from django.db import models
from django.db.models import Q

from gpu.models.projects.users import Actor
from gpu.models.usage.ledger import Hold, HoldQuerySet, usage_visible_to
from gpu.models.usage.ledger_sums import UsageSum


@dataclass(frozen=True)
class UsageFilter:
    """Conditions that apply both to intervals and to their sums."""

    #: A condition on `project` and `product`.
    where: Q = field(default_factory=Q)
    #: A condition that also involves `member`.
    members: Q = field(default_factory=Q)
    workload: UUID | None = None

    @classmethod
    def visible_to(cls, actor: Actor) -> Self:
        return cls(*usage_visible_to(actor))

    def narrowed(self, **lookups: object) -> Self:
        """Add lookups on `project` or `product`."""
        return replace(self, where=self.where & Q(**lookups))

    def of_member(self, username: str) -> Self:
        return replace(self, members=self.members & Q(member__username=username))

    def holds(self) -> HoldQuerySet:
        holds = Hold.objects.filter(self.where, self.members)
        return holds.filter(run__workload=self.workload) if self.workload else holds

    def sums(self, *, by_member: bool) -> models.QuerySet[UsageSum] | None:
        """Return the same usage as sums, or None if they cannot tell it apart."""
        if self.workload:
            return None
        of_all = not (by_member or self.members)
        return UsageSum.objects.filter(self.where, self.members, member__isnull=of_all)

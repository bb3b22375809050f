"""The ledger: who held how much of what, from when to when. Every report is a sum over it."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import Any, Self

from django.db import models
from django.db.models import ExpressionWrapper, F, Q, Sum, Value
from django.db.models.functions import Greatest, Least
from django.utils import timezone

from gpu.models.catalog.products import Product
from gpu.models.projects.projects import Project, not_hidden_from
from gpu.models.projects.users import Actor, User
from gpu.models.workloads.runs import Run
from gpu.models.workloads.workloads import Workload
from gpu.rules.usage.prices import PriceList


def _during(start: datetime | F, end: datetime | F) -> Q:
    return Q(Q(ended_at=None) | Q(ended_at__gt=start), started_at__lt=end)


def usage_visible_to(actor: Actor) -> tuple[Q, Q]:
    """Return a condition on `project`, and one on `member`, for intervals or for their sums."""
    if actor.is_operator:
        return Q(), Q()
    known = Q(project__in=Project.objects.known_to(actor))
    return known, not_hidden_from(actor, "member", or_managed=True)


class HoldQuerySet(models.QuerySet["Hold"]):
    def visible_to(self, actor: Actor) -> Self:
        return self.filter(*usage_visible_to(actor))

    def during(self, start: datetime | F, end: datetime | F) -> Self:
        return self.filter(_during(start, end))

    def during_any(self, ranges: Sequence[tuple[datetime, datetime]]) -> Self:
        # Unlike `none()`, a condition that matches nothing still has SQL, for use in a raw query.
        overlaps = [_during(*each) for each in ranges] or [Q(pk=None)]
        return self.filter(reduce(or_, overlaps))

    def hours_by(self, columns: Sequence[str], start: datetime, end: datetime) -> dict[Any, float]:
        """Return the unit-hours from `start` to `end`, by the tuple of the columns' values."""
        # PostgreSQL's LEAST ignores the null end of an open interval.
        length = Least("ended_at", Value(end)) - Greatest("started_at", Value(start))
        held = ExpressionWrapper(length * F("units"), models.DurationField())
        sums = self.during(start, end).values_list(*columns).annotate(held=Sum(held)).order_by()
        return {tuple(key): total / timedelta(hours=1) for *key, total in sums}


class Hold(models.Model):
    """One ledger interval: the time during which one pod held its units."""

    run = models.ForeignKey(Run, models.PROTECT, related_name="holds", db_index=False)
    pod_uid = models.CharField("pod's UID", max_length=64, blank=True)
    #: Copied from the workload, because a stopped workload can move to another product.
    project = models.ForeignKey(Project, models.PROTECT, related_name="holds", db_index=False)
    product = models.ForeignKey(Product, models.PROTECT, related_name="+", db_index=False)
    member = models.ForeignKey(User, models.PROTECT, related_name="+", db_index=False)
    units = models.PositiveIntegerField()
    is_gpu = models.BooleanField("GPU")
    is_preemptible = models.BooleanField("preemptible", default=False, db_default=False)

    started_at = models.DateTimeField(db_index=True)
    ended_at = models.DateTimeField(null=True, db_index=True)
    #: The portal missed the pod's end, so `ended_at` is the last time it was known to exist.
    is_estimated = models.BooleanField("estimated", default=False)
    is_sample = models.BooleanField("sample data", default=False)

    #: The pod existed at `seen_at`. While `is_watched` is set, it also existed at the cluster's
    #: `pods_seen_at`, which saves updating the row of every pod.
    seen_at = models.DateTimeField()
    is_watched = models.BooleanField(default=False)

    objects = HoldQuerySet.as_manager()

    class Meta:
        verbose_name = "interval"
        verbose_name_plural = "usage"
        constraints = [
            models.UniqueConstraint(fields=["run", "pod_uid"], name="one_hold_a_pod"),
            models.CheckConstraint(
                condition=Q(ended_at__gte=F("started_at")), name="hold_ends_after_its_start"
            ),
        ]
        indexes = [
            models.Index(fields=["project", "ended_at"], name="holds_of_a_project"),
            models.Index(
                fields=["product", "ended_at"], condition=Q(is_preemptible=True), name="holds_lent"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.units} of {self.product} for {self.member}"

    def unit_hours_in(self, start: datetime, end: datetime | None = None) -> Decimal:
        """Return the unit-hours between `start` and `end`. An open interval counts up to now."""
        until = self.ended_at or timezone.now()
        length = min(until, end or until) - max(start, self.started_at)
        return self.units * Decimal(max(length.total_seconds(), 0)) / 3600

    @property
    def cost(self) -> Decimal | None:
        """This interval's cost, for checking a report. None if no part of it had a price."""
        # Related managers, so that a list can prefetch them.
        prices = {*self.product.prices.all(), *self.project.prices.all()}
        rates = PriceList(self.project_id, [price.entry for price in prices])
        costs = [
            rate * hours
            for start, end in zip_longest(rates.changes, rates.changes[1:])
            if (hours := self.unit_hours_in(start, end))
            and (rate := rates.rate(self.product_id, start, self.is_preemptible)) is not None
        ]
        return sum(costs, Decimal()) if costs else None

    @classmethod
    def of_pod(cls, workload: Workload, run: Run, pod_uid: str, start: datetime) -> Self:
        definition = run.definition
        return cls(
            run_id=run.pk,
            pod_uid=pod_uid,
            project_id=workload.project_id,
            product_id=workload.product_id,
            member_id=workload.owner_id,
            units=definition.units // definition.workers,
            is_gpu=definition.gpus > 0,
            is_preemptible=definition.preemptible,
            started_at=start,
            seen_at=start,
        )


def backfill(runs: Iterable[Run]) -> None:
    """Add sample intervals for finished runs that never ran on a cluster. Safe to repeat."""
    held = [run for run in runs if run.held_from and run.held_until]
    models.prefetch_related_objects(held, "workload")
    Hold.objects.bulk_create(map(_sample, held), batch_size=1000, ignore_conflicts=True)


def _sample(run: Run) -> Hold:
    assert run.held_from is not None
    hold = Hold.of_pod(run.workload, run, "", run.held_from)
    hold.units, hold.ended_at, hold.is_sample = run.definition.units, run.held_until, True
    return hold

"""Stored sums of the ledger, so that a report need not read every interval.

They make a report faster, and never change it: it reads the intervals for whatever time has no
sums that are up to date.
"""

from datetime import datetime
from typing import Self

from django.conf import settings
from django.db import connection, models, transaction
from django.db.models import Exists, Min, OuterRef, Q

from gpu.models.catalog.products import Product
from gpu.models.fields import UNCHECKED
from gpu.models.projects.projects import Project
from gpu.models.projects.users import User
from gpu.models.usage.ledger import Hold
from gpu.models.usage.prices import Price
from gpu.rules.usage.periods import month_of
from gpu.rules.usage.slots import Slots

FLAGS = ("is_gpu", "is_estimated", "is_sample", "is_preemptible")


class LedgerChange(models.Model):
    """The ledger has changed from `since` on, so the sums of any later time are out of date.

    A trigger on `gpu_hold` writes these, in the transaction of the change, whoever makes it.
    """

    since = models.DateTimeField()

    def __str__(self) -> str:
        return f"Change from {self.since}"


class SummedPeriodQuerySet(models.QuerySet["SummedPeriod"]):
    def up_to_date(self) -> Self:
        return self.exclude(Exists(LedgerChange.objects.filter(since__lt=OuterRef("until"))))


class SummedPeriod(models.Model):
    """A time for which there are `UsageSum`s. Periods do not overlap, and are never edited."""

    since = models.DateTimeField()
    until = models.DateTimeField()

    objects = SummedPeriodQuerySet.as_manager()

    def __str__(self) -> str:
        return f"{self.since} to {self.until}"


class UsageSum(models.Model):
    """The part within one period of all the intervals that agree in the other columns."""

    period = models.ForeignKey(SummedPeriod, models.CASCADE, related_name="+", db_index=False)
    project = models.ForeignKey(Project, **UNCHECKED)
    product = models.ForeignKey(Product, **UNCHECKED)
    #: Null in a further row for all members together, which is all that most reports need.
    member = models.ForeignKey(
        User, models.DO_NOTHING, null=True, related_name="+", db_constraint=False, db_index=False
    )
    is_gpu = models.BooleanField()
    is_estimated = models.BooleanField()
    is_sample = models.BooleanField()
    is_preemptible = models.BooleanField()
    unit_time = models.DurationField()

    class Meta:
        indexes = [
            models.Index(fields=["period", "project"], name="usage_sums_of_a_period"),
            models.Index(fields=["period"], condition=Q(member=None), name="usage_sums_of_all"),
        ]

    def __str__(self) -> str:
        return f"{self.unit_time} of {self.product} in {self.project}"


def slots_between(start: datetime, end: datetime) -> Slots:
    prices = Price.objects.filter(starts_at__range=(start, end)).order_by()
    changes = set(prices.values_list("starts_at", flat=True))
    return Slots.between(start, end, changes, settings.ACCOUNTING_TIME_ZONE)


def ledger_start() -> datetime | None:
    """Return the start of the month of the first interval."""
    first = Hold.objects.aggregate(at=Min("started_at"))["at"]
    return month_of(first, settings.ACCOUNTING_TIME_ZONE).start if first else None


_TAKE_CHANGES = """
WITH taken AS (DELETE FROM gpu_ledgerchange RETURNING since) SELECT min(since) FROM taken
"""
_SUM = f"""
INSERT INTO gpu_usagesum
    (period_id, member_id, project_id, product_id, {", ".join(FLAGS)}, unit_time)
SELECT %(period)s::bigint, member_id, project_id, product_id, {", ".join(FLAGS)},
    sum((least(ended_at, %(until)s) - greatest(started_at, %(since)s)) * units)
FROM gpu_hold
WHERE (ended_at IS NULL OR ended_at > %(since)s) AND started_at < %(until)s
GROUP BY project_id, product_id, {", ".join(FLAGS)}, ROLLUP (member_id)
ORDER BY member_id IS NULL, project_id
"""


@transaction.atomic
def sum_next_period(until: datetime) -> bool:
    """Drop the outdated sums, and sum one slot before `until`. Return False if none was left."""
    with connection.cursor() as cursor:
        # One writer at a time, or one could take a change that the other's sums have missed. A
        # change that is committed after this point stays in its table. Reports are not blocked.
        cursor.execute("LOCK TABLE gpu_summedperiod IN SHARE ROW EXCLUSIVE MODE")
        cursor.execute(_TAKE_CHANGES)
        (changed_since,) = cursor.fetchone()
        start = ledger_start()
        missing = set(slots_between(start, until)) if start and start < until else set()
        for period in SummedPeriod.objects.all():
            slot = period.since, period.until
            if slot in missing and not (changed_since and changed_since < period.until):
                missing.remove(slot)
            else:
                period.delete()
        if missing:
            since, until = max(missing)
            period = SummedPeriod.objects.create(since=since, until=until)
            cursor.execute(_SUM, {"period": period.pk, "since": since, "until": until})
    return bool(missing)

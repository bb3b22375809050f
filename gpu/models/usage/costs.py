"""The ledger joined with the prices. Reports, budgets and statements all take their costs here."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db import connection
from django.db.models import F, QuerySet, Sum

from gpu.models.projects.projects import Project
from gpu.models.sql import sql_of
from gpu.models.usage.ledger import Hold, HoldQuerySet
from gpu.models.usage.ledger_sums import FLAGS, SummedPeriod, UsageSum, slots_between
from gpu.rules.usage.prices import PriceList
from gpu.rules.usage.slots import Slots, TimeRange

# Time is cut into slots at each month's start and each change of a price, so that a slot has one
# month and one rate for each project and product. An interval finds its slots by binary search, and
# prices are joined only to the sums. Unless the pieces are materialised, PostgreSQL sorts them.
# A slot that has stored sums takes those in place of its pieces. The order of the three prices is
# that of `PriceList.rate`.
_PRICED = """
WITH cut AS NOT MATERIALIZED (
    SELECT %s::timestamptz[] AS edges, %s::text[] AS months, %s::int[] AS first_alike,
        %s::bool[] AS is_summed
),
pieces AS MATERIALIZED (
    SELECT held.*, generate_series(
        greatest(width_bucket(started_at, edges), 1),
        least(width_bucket(ended_at, edges), cardinality(months))
    ) AS slot
    FROM ({holds}) AS held, cut
),
times AS (
    SELECT {keys}, first_alike[slot] AS slot,
        (least(ended_at, edges[slot + 1]) - greatest(started_at, edges[slot])) * units AS unit_time
    FROM pieces, cut WHERE NOT is_summed[slot]
    {stored}
),
sums AS (
    SELECT {keys}, slot, extract(epoch FROM sum(unit_time)) AS seconds
    FROM times GROUP BY {keys}, slot
),
rates AS MATERIALIZED (
    SELECT project_id, product_id, is_preemptible,
        coalesce(CASE WHEN is_preemptible THEN preemptible_amount END, amount) AS amount,
        tstzrange(starts_at, lead(starts_at) OVER successive) AS period
    FROM gpu_price, unnest(ARRAY[false, true]) AS is_preemptible
    WINDOW successive AS (PARTITION BY project_id, product_id, is_preemptible ORDER BY starts_at)
),
priced AS (
    SELECT sums.*, since, month, coalesce(own.amount, flat.amount, catalog.amount) AS rate
    FROM sums
    CROSS JOIN LATERAL (SELECT edges[slot] AS since, months[slot] AS month FROM cut) AS its
    LEFT JOIN rates AS own ON own.project_id = sums.project_id AND own.product_id = sums.product_id
        AND own.is_preemptible = sums.is_preemptible AND own.period @> since
    LEFT JOIN rates AS flat ON flat.project_id = sums.project_id AND flat.product_id IS NULL
        AND flat.is_preemptible = sums.is_preemptible AND flat.period @> since
    LEFT JOIN rates AS catalog ON catalog.project_id IS NULL
        AND catalog.product_id = sums.product_id
        AND catalog.is_preemptible = sums.is_preemptible AND catalog.period @> since
    WHERE seconds > 0
)
"""
_STORED = """
    UNION ALL
    SELECT {keys}, first_alike[width_bucket(since, edges)], unit_time FROM ({sums}) AS stored, cut
"""


def select_priced(
    select: str,
    holds: HoldQuerySet,
    columns: Sequence[str],
    start: datetime,
    end: datetime,
    sums: QuerySet[UsageSum] | None = None,
) -> list[tuple[Any, ...]]:
    """Run a SELECT on the table `priced`, which sums `holds` from `start` to `end`.

    The table has `seconds`, which are unit-seconds, and `rate`, which is the price of a unit-hour
    or null. It also has `project_id`, `product_id`, the ledger's flags and `columns`, which can
    include `month`. An open interval counts up to `end`.

    `sums` must be of the same usage as `holds`. They are read instead wherever they can be.
    """
    if start >= end:
        return []
    slots = slots_between(start, end)
    if sums is not None and (periods := _summed_in(slots)):
        stored = sums.filter(period__in=periods.values())
        rows = _select(select, holds, columns, slots.cut_at(periods), stored, periods)
        # A period never becomes up to date again, so if they all still are, they were throughout.
        if periods.items() <= _summed_in(slots).items():
            return rows
    return _select(select, holds, columns, slots)


def _summed_in(slots: Slots) -> Mapping[TimeRange, int]:
    """Return the id of each summed period that is up to date and has one month and one price."""
    periods = SummedPeriod.objects.up_to_date().values_list("since", "until", "pk")
    return {
        (since, until): pk for since, until, pk in periods if slots.has_within_one(since, until)
    }


def _select(
    select: str,
    holds: HoldQuerySet,
    columns: Sequence[str],
    slots: Slots,
    sums: QuerySet[UsageSum] | None = None,
    summed: Collection[TimeRange] = (),
) -> list[tuple[Any, ...]]:
    keys = sorted({"project_id", "product_id", *FLAGS, *columns} - {"month"})
    unsummed = holds.during_any(list(slots.apart_from(summed)))
    held, parameters = sql_of(unsummed.values(*keys, "units", "started_at", "ended_at"))
    stored = ""
    if sums is not None:
        stored, more = sql_of(sums.values(*keys, "unit_time", since=F("period__since")))
        stored, parameters = _STORED.format(keys=", ".join(keys), sums=stored), parameters + more
    first_alike = slots.first_alike(by_month="month" in columns)
    cut: list[Any] = [slots.edges, slots.months, first_alike, [slot in summed for slot in slots]]
    with connection.cursor() as cursor:
        priced = _PRICED.format(holds=held, stored=stored, keys=", ".join(keys))
        cursor.execute(priced + select, [*cut, *parameters])
        return list(cursor.fetchall())


def costs_of(project_ids: Collection[int], start: datetime, end: datetime) -> dict[int, Decimal]:
    """Return each project's unrounded cost. One with no usage is left out."""
    select = "SELECT project_id, coalesce(sum(seconds * rate), 0) / 3600 FROM priced GROUP BY 1"
    return dict(select_priced(select, Hold.objects.filter(project__in=project_ids), [], start, end))


def hourly_cost(project: Project, prices: PriceList, at: datetime) -> Decimal:
    """Return what the project pays for an hour of all that it holds."""
    held = project.holds.filter(ended_at=None).values_list("product", "is_preemptible")
    costs = (
        units * (prices.rate(product, at, is_preemptible) or 0)
        for product, is_preemptible, units in held.annotate(Sum("units")).order_by()
    )
    return sum(costs, Decimal())

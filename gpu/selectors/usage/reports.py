"""Sums over the ledger, at the price in force at each moment."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum

from django.utils import timezone

from gpu.models.usage.costs import select_priced
from gpu.models.usage.ledger_sums import ledger_start
from gpu.models.usage.usage_filters import UsageFilter
from gpu.models.workloads.workloads import Workload


class Grouping(StrEnum):
    MONTH = "month"
    DEPARTMENT = "department"
    PROJECT = "project"
    MEMBER = "member"
    PRODUCT = "product"


@dataclass(frozen=True)
class UsageRow:
    #: A month such as `2027-03`, a slug or a user name, for each grouping in turn. The
    #: department is the one that the project is in now, and is empty if there is none.
    keys: tuple[str, ...] = ()
    unit_hours: Decimal = Decimal()
    #: Each of these five is the part of `unit_hours` that has that property.
    gpu_hours: Decimal = Decimal()
    unpriced_hours: Decimal = Decimal()
    estimated_hours: Decimal = Decimal()
    sample_hours: Decimal = Decimal()
    preemptible_hours: Decimal = Decimal()
    #: None if no part of it had a price.
    cost: Decimal | None = None


HOURS = (
    "unit_hours",
    "gpu_hours",
    "unpriced_hours",
    "estimated_hours",
    "sample_hours",
    "preemptible_hours",
)

_REPORT = """
SELECT
    ARRAY[{names}]::text[] AS keys,
    sum(seconds) / 3600,
    sum(seconds * is_gpu::int) / 3600,
    sum(seconds * (rate IS NULL)::int) / 3600,
    sum(seconds * is_estimated::int) / 3600,
    sum(seconds * is_sample::int) / 3600,
    sum(seconds * is_preemptible::int) / 3600,
    sum(seconds * rate) / 3600
FROM priced {joins}
GROUP BY keys
ORDER BY keys
"""
_DEPARTMENTS = """(
    SELECT p.id, coalesce(d.slug, '') AS slug
    FROM gpu_project p LEFT JOIN gpu_department d ON d.id = p.department_id
)"""
#: For each grouping that is a table: the ledger's column, the table, and its column of names.
_TABLES = {
    Grouping.DEPARTMENT: ("project_id", _DEPARTMENTS, "slug"),
    Grouping.PROJECT: ("project_id", "gpu_project", "slug"),
    Grouping.MEMBER: ("member_id", "gpu_user", "username"),
    Grouping.PRODUCT: ("product_id", "gpu_product", "slug"),
}


def report(
    which: UsageFilter,
    by: Sequence[Grouping],
    start: datetime | None = None,
    end: datetime | None = None,
) -> list[UsageRow]:
    """Sum the usage from `start` to `end`, unrounded. An open interval counts up to now."""
    now = timezone.now()
    earliest = ledger_start() or now
    start, end = max(start or earliest, earliest), min(end or now, now)
    tables = {grouping: _TABLES[grouping] for grouping in by if grouping in _TABLES}
    names = {grouping: f"{grouping}s.{name}" for grouping, (_, _, name) in tables.items()}
    select = _REPORT.format(
        names=", ".join(names.get(grouping, "month") for grouping in by),
        joins=" ".join(
            f"JOIN {table} AS {grouping}s ON {grouping}s.id = priced.{column}"
            for grouping, (column, table, _) in tables.items()
        ),
    )
    columns = [tables[grouping][0] if grouping in tables else "month" for grouping in by]
    sums = which.sums(by_member=Grouping.MEMBER in by)
    rows = select_priced(select, which.holds(), columns, start, end, sums)
    return [UsageRow(tuple(keys), *figures) for keys, *figures in rows]


def usage_of(workload: Workload) -> UsageRow:
    """Sum what all the workload's runs have held so far."""
    own = UsageFilter(workload=workload.pk)
    return total_of(report(own, [Grouping.PRODUCT]) if workload.run_id else [])


def total_of(lines: Iterable[UsageRow]) -> UsageRow:
    lines = list(lines)
    costs = [line.cost for line in lines if line.cost is not None]
    hours = {name: sum((getattr(line, name) for line in lines), Decimal()) for name in HOURS}
    return UsageRow((), cost=sum(costs, Decimal()) if costs else None, **hours)

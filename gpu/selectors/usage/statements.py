"""Reading a month's statement: from its stored lines if it is closed, or else from the ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

from django.conf import settings
from django.db.models import F, Q
from django.utils import timezone

from gpu.models import Actor, Department, Hold, Project, Statement, StatementLine
from gpu.models.usage.costs import select_priced
from gpu.models.usage.ledger import HoldQuerySet
from gpu.rules.usage.money import apportion
from gpu.rules.usage.periods import month_with

#: How long after its end a month closes. The ledger learns of a pod's end a little after it.
CLOSES_AFTER = timedelta(hours=1)

#: Whom a statement is for. None is every project.
Payer = Project | Department | None

#: After the first two, its columns are the fields of `Line` from `price` to `is_sample`.
_LINES = """
SELECT priced.project_id, sum(seconds), rate, member_id, username, product.slug, product.name,
    workload_id, workload.name, is_preemptible, bool_or(is_estimated), bool_or(is_sample)
FROM priced
JOIN gpu_user AS member ON member.id = member_id
JOIN gpu_product AS product ON product.id = priced.product_id
JOIN gpu_workload AS workload ON workload.id = workload_id
GROUP BY priced.project_id, member_id, username, product.slug, product.name,
    workload_id, workload.name, is_preemptible, rate
ORDER BY username, product.slug, workload.name, min(since), workload_id, is_preemptible
"""


class Line(NamedTuple):
    """The fields of a `StatementLine`. A bill has thousands, and models are slow to make."""

    statement: Statement
    price: Decimal | None
    member_id: int
    username: str
    product_slug: str
    product_name: str
    workload_id: UUID
    workload_name: str
    is_preemptible: bool
    is_estimated: bool
    is_sample: bool
    unit_hours: Decimal
    cost: Decimal


@dataclass(frozen=True)
class BillingMonth:
    first_day: date
    starts_at: datetime
    ends_at: datetime
    currency: str
    #: The projects' `Statement` rows exist.
    is_issued: bool = False

    def __str__(self) -> str:
        return f"{self.first_day:%Y-%m}"

    @property
    def closes_at(self) -> datetime:
        return self.ends_at + CLOSES_AFTER

    @property
    def is_due(self) -> bool:
        return self.closes_at <= timezone.now()

    def draft(self, project: Project) -> Statement:
        """Return an unsaved statement, with the project's present names."""
        department = project.department
        return Statement(
            project=project,
            month=self.first_day,
            starts_at=self.starts_at,
            ends_at=self.ends_at,
            currency=self.currency,
            project_name=project.name,
            cost_centre=project.cost_centre,
            department=department,
            department_slug=department.slug if department else "",
            department_name=department.name if department else "",
        )


def billing_month(day: date) -> BillingMonth:
    """Return the month that has this day.

    It starts where the statements before it ended, so a change of the accounting time zone neither
    skips an hour nor charges one twice.
    """
    days = month_with(day, settings.ACCOUNTING_TIME_ZONE)
    before = (days.first - timedelta(days=1)).replace(day=1)
    issued = Statement.objects.filter(month__in=[before, days.first]).order_by("-month").first()
    if issued and issued.month == days.first:
        return BillingMonth(days.first, issued.starts_at, issued.ends_at, issued.currency, True)
    start = issued.ends_at if issued else days.start
    return BillingMonth(days.first, start, days.end, settings.CURRENCY)


@dataclass(frozen=True)
class Subtotal:
    #: The first of its lines, which has the names that they share.
    first: Line
    unit_hours: Decimal
    cost: Decimal


@dataclass(frozen=True)
class Bill:
    """The statements of one project or of many, as far as one reader may see them."""

    month: BillingMonth
    statements: Sequence[Statement]
    lines: Sequence[Line]
    closed: bool

    @property
    def total(self) -> Decimal:
        return sum((line.cost for line in self.lines), Decimal("0.00"))

    @property
    def unit_hours(self) -> Decimal:
        return sum((line.unit_hours for line in self.lines), Decimal())

    @property
    def closed_at(self) -> datetime | None:
        times = [each.closed_at for each in self.statements if each.closed_at]
        return max(times, default=None) if self.closed else None

    @property
    def by_project(self) -> list[Subtotal]:
        return self._by(lambda line: line.statement.project.slug)

    @property
    def by_member(self) -> list[Subtotal]:
        return self._by(lambda line: line.username)

    @property
    def by_product(self) -> list[Subtotal]:
        return self._by(lambda line: line.product_slug)

    def _by(self, key: Callable[[Line], str]) -> list[Subtotal]:
        groups = defaultdict(list)
        for line in self.lines:
            groups[key(line)].append(line)
        return [
            Subtotal(
                lines[0],
                sum((line.unit_hours for line in lines), Decimal()),
                sum((line.cost for line in lines), Decimal()),
            )
            for _, lines in sorted(groups.items())
        ]


def bill_for(actor: Actor, payer: Payer, month: BillingMonth) -> Bill:
    """Return the lines that the actor may see. The caller checks that they may know the payer."""
    statements = _statements_of(payer, month)
    closed = {each.pk: each for each in statements if each.closed_at}
    stored = StatementLine.objects.visible_to(actor).filter(statement__in=list(closed))
    lines = [Line(closed[pk], *values) for pk, *values in stored.values_list(*Line._fields)]
    if unclosed := [each for each in statements if not each.closed_at]:
        lines += count_lines(unclosed, Hold.objects.visible_to(actor))
    lines.sort(key=lambda line: line.statement.project.slug)
    if month.is_due and not (lines or closed) and _predates(month, payer):
        return Bill(month, [], [], closed=True)
    return Bill(month, statements, lines, closed=month.is_issued and not unclosed)


def _statements_of(payer: Payer, month: BillingMonth) -> list[Statement]:
    """Once they are issued, a department has the projects that were in it then."""
    issued = Statement.objects.filter(month=month.first_day).select_related("project")
    if isinstance(payer, Project):
        return list(issued.filter(project=payer)) or [month.draft(payer)]
    within = Q(department=payer) if payer else Q()
    if month.is_issued:
        return list(issued.filter(within))
    return [*map(month.draft, Project.objects.filter(within).select_related("department"))]


def _predates(month: BillingMonth, payer: Payer) -> bool:
    """Return True if no statement will ever be issued, because the month is too early."""
    if isinstance(payer, Project):
        return payer.created_at >= month.ends_at
    return not (month.is_issued or Project.objects.filter(created_at__lt=month.ends_at).exists())


def count_lines(statements: Iterable[Statement], holds: HoldQuerySet) -> list[Line]:
    """Return the lines of statements of one month, from the ledger as it is now."""
    of_project = {each.project_id: each for each in statements}
    sample = next(iter(of_project.values()))
    holds = holds.filter(project__in=list(of_project)).annotate(workload_id=F("run__workload"))
    period = sample.starts_at, min(sample.ends_at, timezone.now())
    rows: dict[int, list[Any]] = defaultdict(list)
    for project, *row in select_priced(_LINES, holds, ["member_id", "workload_id"], *period):
        rows[project].append(row)
    lines = []
    # Each project is rounded by itself, so its total is the same on its department's statement.
    for project, own in rows.items():
        exact = [Fraction(seconds) * Fraction(rate or 0) / 3600 for seconds, rate, *_ in own]
        for (seconds, *values), cost in zip(own, apportion(exact), strict=True):
            lines.append(Line._make([of_project[project], *values, round(seconds / 3600, 6), cost]))
    return lines

"""The usage tables shown on a project's page and in the admin."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from gpu.models import Actor, Department, Product, Project
from gpu.models.usage.usage_filters import UsageFilter
from gpu.rules.refusals import Invalid
from gpu.rules.usage.periods import Days, month_of, month_with, parse_days
from gpu.selectors.usage.reports import Grouping, UsageRow, report, total_of


@dataclass(frozen=True)
class UsageTable:
    by: Sequence[Grouping]
    lines: list[UsageRow]
    csv_url: str

    @property
    def total(self) -> UsageRow:
        return total_of(self.lines)

    @cached_property
    def _product_names(self) -> dict[str, str]:
        return dict(Product.objects.values_list("slug", "name"))

    def labels(self, line: UsageRow) -> list[str]:
        """Return the row's keys for display, with a product's name in place of its slug."""
        pairs = zip(self.by, line.keys, strict=True)
        return [
            self._product_names[key] if by is Grouping.PRODUCT else key or "No department"
            for by, key in pairs
        ]


@dataclass(frozen=True)
class PeriodChoice:
    """The range of days requested for a page. If it is invalid, `days` is None."""

    first: str
    last: str
    days: Days | None
    shortcuts: Mapping[str, Days]
    problem: str = ""


def choose_days(query: Mapping[str, Any]) -> PeriodChoice:
    """Parse `from` and `to`, as days in the accounting time zone. The default is this month."""
    zone = settings.ACCOUNTING_TIME_ZONE
    month = month_of(timezone.now(), zone)
    a_year_ago = month_with(month.last - timedelta(days=350), zone)
    shortcuts = {
        "This month": month,
        "Last month": month_with(month.first - timedelta(days=1), zone),
        "12 months": Days(a_year_ago.first, month.last, zone),
    }
    first, last = query.get("from", "")[:40], query.get("to", "")[:40]
    try:
        days = parse_days(first, last, month)
    except Invalid as refusal:
        return PeriodChoice(first, last, None, shortcuts, refusal.detail)
    return PeriodChoice(days.first.isoformat(), days.last.isoformat(), days, shortcuts)


def table_of(
    days: Days,
    by: Sequence[Grouping],
    owner: Project | Department | None = None,
    reader: Actor | None = None,
) -> UsageTable:
    """Build the table of a project, a department or everyone, from what `reader` can see.

    Without a reader, the caller must check permissions.
    """
    which = UsageFilter.visible_to(reader) if reader else UsageFilter()
    if owner:
        which = which.narrowed(
            project__in=[owner] if isinstance(owner, Project) else owner.projects.all()
        )
    return UsageTable(by, report(which, by, days.start, days.end), _csv_url(days, by, owner))


def tables_of(
    days: Days, each: Sequence[Grouping], owner: Project | Department, reader: Actor | None = None
) -> list[UsageTable]:
    """Build one table for each grouping, from a single pass over the ledger."""
    finest, tables = table_of(days, each, owner, reader).lines, []
    for place, by in enumerate(each):
        parts = defaultdict(list)
        for line in finest:
            parts[line.keys[place]].append(line)
        lines = [replace(total_of(parts[key]), keys=(key,)) for key in sorted(parts)]
        tables.append(UsageTable([by], lines, _csv_url(days, [by], owner)))
    return tables


def _csv_url(days: Days, by: Sequence[Grouping], owner: Project | Department | None) -> str:
    query = {"from": days.start.isoformat(), "to": days.end.isoformat(), "group_by": ",".join(by)}
    query |= {str(owner._meta.model_name): owner.slug} if owner else {}
    return f"{reverse('usage-download')}?{urlencode(query)}"

"""Closing a month. Nothing reopens or changes a closed statement."""

from datetime import timedelta
from decimal import Decimal

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, Min, OuterRef, Q, Sum
from django.urls import reverse
from django.utils import timezone

from gpu.actions import records
from gpu.actions.notifications.notices import admins_of, notify
from gpu.actions.quota.departments import managers_of
from gpu.models import Actor, Department, Hold, Project, Statement, StatementLine
from gpu.rules.notifications.notices import Topic
from gpu.rules.usage.money import format_money
from gpu.rules.usage.periods import month_of, months_between
from gpu.selectors.usage.statements import billing_month, count_lines


def issue_statements() -> None:
    """Give every project a statement for each month that is due, with its present names.

    A month's statements are written together, so a project that moves is in exactly one department.
    """
    now = timezone.now()
    latest = Statement.objects.order_by("-month").values_list("starts_at", flat=True).first()
    firsts = (
        [latest]
        if latest
        else [
            Project.objects.aggregate(at=Min("created_at"))["at"],
            Hold.objects.aggregate(at=Min("started_at"))["at"],
        ]
    )
    since = min(filter(None, firsts), default=now)
    for days in months_between(since, now, settings.ACCOUNTING_TIME_ZONE):
        if (month := billing_month(days.first)).is_due:
            used = Hold.objects.filter(project=OuterRef("pk")).during(
                month.starts_at, month.ends_at
            )
            projects = Project.objects.filter(Q(created_at__lt=month.ends_at) | Exists(used))
            lacking = projects.exclude(statements__month=days.first).select_related("department")
            Statement.objects.bulk_create(map(month.draft, lacking), ignore_conflicts=True)


@transaction.atomic
def close_statement(statement_id: int) -> None:
    """Store the statement's lines, unless its ledger is still in doubt. Safe to repeat."""
    unclosed = Statement.objects.select_for_update(no_key=True).filter(closed_at=None)
    statement = unclosed.filter(pk=statement_id).first()
    if statement is None or _is_in_doubt(statement):
        return
    lines = count_lines([statement], Hold.objects.all())
    StatementLine.objects.bulk_create(
        (StatementLine(**line._asdict()) for line in lines), batch_size=1000
    )
    statement.closed_at = timezone.now()
    statement.save(update_fields=["closed_at"])
    total = sum((line.cost for line in lines), Decimal())
    if lines:
        records.audit(Actor.system(), "statement.close", statement, statement.project, total=total)
    if _is_recent(statement):
        _tell_admins(statement, total)
        if statement.department:
            _tell_managers(statement, statement.department)


def _is_in_doubt(statement: Statement) -> bool:
    """Return True if the portal has not seen the project's pods since the month ended.

    One of them may have ended earlier than the ledger says, and nobody is charged for that time.
    """
    project, end = statement.project, statement.ends_at
    unconfirmed = project.holds.filter(ended_at=None, started_at__lt=end, seen_at__lt=end)
    if project.observed_at and project.observed_at >= end:
        pods_seen_at = project.cluster.status.pods_seen_at
        is_confirmed = pods_seen_at and pods_seen_at >= end
        return (unconfirmed.filter(is_watched=False) if is_confirmed else unconfirmed).exists()
    admitted = project.workloads.holding().filter(run__admitted_at__lt=end)
    return unconfirmed.exists() or admitted.exists()


def _is_recent(statement: Statement) -> bool:
    """Nobody is told of the earlier months that close together after an upgrade."""
    this_month = month_of(timezone.now(), settings.ACCOUNTING_TIME_ZONE)
    return statement.month >= (this_month.first - timedelta(days=1)).replace(day=1)


def _tell_admins(statement: Statement, total: Decimal) -> None:
    if total:
        centre = f" It is charged to {statement.cost_centre}." if statement.cost_centre else ""
        notify(
            Topic.STATEMENT,
            key=str(statement.pk),
            to=admins_of(statement.project),
            title=_title(statement.project_name, statement, total),
            body=f"The month is closed, so its statement will not change.{centre}",
            path=statement.get_absolute_url(),
            project=statement.project,
            data=_data(statement, total) | {"cost_centre": statement.cost_centre},
        )


def _tell_managers(statement: Statement, department: Department) -> None:
    """They are told once, when the last of the department's statements has closed."""
    together = department.statements.filter(month=statement.month)
    if together.filter(closed_at=None).exists():
        return
    if total := together.aggregate(total=Sum("lines__cost"))["total"]:
        month = f"{statement.month:%Y-%m}"
        notify(
            Topic.STATEMENT,
            key=f"department/{department.pk}/{month}",
            to=managers_of(department),
            title=_title(statement.department_name, statement, total),
            body="The month is closed for all of its projects, so its statement will not change.",
            path=reverse("department-statement", args=[department.slug, month]),
            data=_data(statement, total),
        )


def _title(payer: str, statement: Statement, total: Decimal) -> str:
    return f"{payer} used {format_money(total, statement.currency)} in {statement.month:%B %Y}"


def _data(statement: Statement, total: Decimal) -> dict[str, object]:
    return {
        "month": f"{statement.month:%Y-%m}",
        "department": statement.department_slug or None,
        "total": total,
        "currency": statement.currency,
    }

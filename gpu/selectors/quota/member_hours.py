"""Each member's GPU-hours in the project's period, from the ledger."""

from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

from django.conf import settings
from django.db.models import Sum
from django.utils import timezone

from gpu.models import Hold, Membership, Project
from gpu.rules.quota.member_hours import HoursPeriod, MemberHours
from gpu.rules.states import Role

_EVER = datetime(2000, 1, 1, tzinfo=UTC)


def hours_of(project: Project, memberships: Iterable[Membership]) -> dict[int, MemberHours]:
    """Return the hours of these members, by user id, whether or not they have a limit."""
    now, period = timezone.now(), HoursPeriod(project.member_hours_period)
    days = period.around(now, settings.ACCOUNTING_TIME_ZONE)
    limits = {each.user_id: _limit_of(project, each) for each in memberships}
    holds = Hold.objects.filter(project=project, member__in=limits, is_gpu=True)
    used = holds.hours_by(["member"], days.start if days else _EVER, now)
    holding = dict(holds.filter(ended_at=None).values_list("member").annotate(Sum("units")))
    return {
        user: MemberHours(
            at=now,
            period=period,
            resets_at=days.end if days else None,
            limit=limit,
            used=Decimal(f"{used.get((user,), 0):.9f}"),
            holding=holding.get(user, 0),
        )
        for user, limit in limits.items()
    }


def limited_hours_of(project: Project, user_id: int | None) -> MemberHours | None:
    """Return one member's hours, or None if they have no limit."""
    if project.member_gpu_hours is None:
        return None
    own = project.memberships.filter(user=user_id).exclude(role=Role.ADMIN)
    return next(iter(hours_of(project, own).values()), None)


def spent_hours_of(project: Project, user_ids: Iterable[int]) -> dict[int, MemberHours]:
    """Return the hours of those of them who have none left. With no limit, this takes no query."""
    if project.member_gpu_hours is None:
        return {}
    found = hours_of(project, project.memberships.filter(user__in=user_ids))
    return {user: hours for user, hours in found.items() if hours.is_spent}


def _limit_of(project: Project, membership: Membership) -> Decimal | None:
    if project.member_gpu_hours is None or membership.role == Role.ADMIN:
        return None
    return project.member_gpu_hours if membership.gpu_hours is None else membership.gpu_hours

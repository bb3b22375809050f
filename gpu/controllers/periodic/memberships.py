"""Reviewing the memberships that are due: their end, and their GPU-hours."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from gpu.actions import enqueue
from gpu.actions.projects.end_dates import (
    FIRST_NOTICE,
    MEMBERSHIP_END,
    expire_membership,
    plan_stops,
    warn_of_end,
)
from gpu.actions.quota.member_hours import review_hours
from gpu.actions.records import lock_project
from gpu.models import Membership, ScheduledStop, Workload

#: A whole class falls due at the same moment, and must not hold up the resync.
_BATCH = 50


def memberships_to_review(now: datetime) -> QuerySet[Membership, Any]:
    """Return those whose `review_at` has come, or that end soon and have a run with no stop yet."""
    own = Workload.objects.active().filter(project=OuterRef("project"), owner=OuterRef("user"))
    stop = ScheduledStop.objects.filter(run=OuterRef("run"), reason=MEMBERSHIP_END.reason)
    is_ending = Q(ends_at__lte=now + FIRST_NOTICE, user__is_staff=False)
    has_new_run = is_ending & Q(Exists(own.exclude(Exists(stop))))
    due = Membership.objects.filter(Q(review_at__lte=now) | has_new_run).order_by("review_at")
    return due.values_list("project", "pk")[:_BATCH]


@transaction.atomic
def review(due: tuple[int, int]) -> None:
    project, now = lock_project(due[0]), timezone.now()
    row = project.memberships.filter(pk=due[1])
    # The update locks the row before hours are counted, so a ledger entry that the count misses
    # schedules another review afterwards.
    if not row.update(review_at=None):
        return
    membership = row.select_related("user").get()
    end = membership.ends_at
    if end and end <= now:
        expire_membership(membership, end)
        return
    plan_stops(membership, now)
    moments = [review_hours(project, membership.user), end and warn_of_end(membership, end, now)]
    row.update(review_at=min(filter(None, moments), default=None))
    enqueue.project_changed(project.pk)

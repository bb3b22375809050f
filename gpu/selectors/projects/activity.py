"""What each member of a project is doing, for its admins. The queries do not grow with members."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Exists, Max, OuterRef, Q, QuerySet, Subquery, Sum
from django.db.models.functions import Greatest
from django.utils import timezone

from gpu.models import Membership, Project, Switch, User, Workload
from gpu.models.workloads.querysets import WorkloadQuerySet
from gpu.rules.quota.member_hours import MemberHours
from gpu.rules.states import ACTIVE, Reason, Role, State
from gpu.rules.storage.volumes import VolumeKind, VolumeState
from gpu.selectors.quota.member_hours import hours_of

#: How many of a member's unfinished workloads are listed, the ones that run or wait first.
MAX_LISTED = 5


@dataclass(frozen=True)
class MemberActivity:
    membership: Membership
    workloads: list[Workload]
    hours: MemberHours
    #: The bytes of their home and their volumes.
    storage: int
    #: When they last launched something here, or worked in it through the portal.
    last_active_at: datetime | None


def students_of(project: Project) -> QuerySet[Membership]:
    people = project.memberships.exclude(role=Role.ADMIN).select_related("user")
    return people.order_by("user__last_name", "user__first_name", "user__username")


def in_service(workloads: WorkloadQuerySet) -> WorkloadQuerySet:
    """What runs, waits or sleeps, or is being stopped only to start again by itself."""
    comes_back = Q(ending__state=State.QUEUED) | Q(ending__reason=Reason.SLEEPING)
    switches = Switch.objects.filter(workload=OuterRef("pk"), generation=OuterRef("generation"))
    return workloads.filter(
        Q(state__in=[State.QUEUED, *ACTIVE])
        | Q(state=State.STOPPED, reason=Reason.SLEEPING)
        | Q(comes_back, state=State.RELEASING)
        | Q(Exists(switches), state__in=[State.RELEASING, State.STOPPED])
    )


def stoppable_in(project: Project) -> WorkloadQuerySet:
    """What is in service, of all but admins and operators, even of those who have left."""
    admins = project.memberships.filter(role=Role.ADMIN).values("user")
    return in_service(project.workloads.filter(owner__is_staff=False)).exclude(owner__in=admins)


def homes_lacking(project: Project) -> int:
    """Return how many members who have no home yet would find no room for one."""
    owners = project.volumes.filter(kind=VolumeKind.HOME).values("owner")
    wanted = project.memberships.filter(role=Role.MEMBER, user__robot_of=None)
    room = max(project.storage - project.volumes.charged(), 0) // max(project.new_home_bytes, 1)
    return max(wanted.exclude(user__in=owners).count() - room, 0)


def activity_of(project: Project, memberships: Sequence[Membership]) -> list[MemberActivity]:
    users = [membership.user_id for membership in memberships]
    theirs = project.workloads.filter(owner__in=users)
    listed = defaultdict(list)
    for workload in theirs.unfinished().one_for_each_array().listed():
        listed[workload.owner_id].append(workload)
    active_at = _last_active(project, users)
    volumes = project.volumes.filter(owner__in=users).exclude(state=VolumeState.FAILED)
    storage = dict(volumes.order_by().values_list("owner").annotate(Sum("size")))
    hours = hours_of(project, memberships)
    return [
        MemberActivity(
            membership,
            sorted(listed[user], key=lambda each: each.state == State.STOPPED)[:MAX_LISTED],
            hours[user],
            storage.get(user, 0),
            active_at.get(user),
        )
        for membership, user in zip(memberships, users, strict=True)
    ]


def _last_active(project: Project, users: Sequence[int]) -> dict[int, datetime]:
    """Return the times by user id, without reading the project's whole history."""
    newest = project.workloads.filter(owner=OuterRef("pk")).order_by("-created_at")
    people = User.objects.filter(pk__in=users).annotate(
        at=Subquery(newest.values("created_at")[:1])
    )
    times = {user: at for user, at in people.values_list("pk", "at") if at}
    # A run that ended before each one's newest launch cannot be anyone's last sign of work.
    since = min(times.values(), default=timezone.now())
    runs = project.runs.filter(Q(held_until=None) | Q(held_until__gte=since)).order_by()
    # PostgreSQL's GREATEST ignores nulls.
    latest = Max(Greatest("admitted_at", "active_at"))
    for user, at in runs.values_list("workload__owner").annotate(at=latest):
        if user in times:
            times[user] = max(times[user], at)
    return times

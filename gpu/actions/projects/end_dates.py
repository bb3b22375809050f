"""What happens as a membership's `ends_at` comes. The caller holds the project's lock."""

from datetime import datetime, timedelta

from django.urls import reverse
from django.utils import timezone

from gpu.actions import enqueue, records
from gpu.actions.notifications.notices import notify
from gpu.actions.projects.members import admin_memberships, remove_member
from gpu.actions.scheduling.stops import (
    Recheck,
    StopPolicy,
    cancel_stop,
    process_stop,
    schedule_stop,
)
from gpu.actions.workloads.lifecycle import end_workload
from gpu.models import Actor, Membership, Workload
from gpu.models.workloads.querysets import WorkloadQuerySet
from gpu.rules.notifications.notices import Topic
from gpu.rules.states import Reason, State, Status
from gpu.rules.text.durations import in_utc
from gpu.selectors.permissions import may_launch
from gpu.selectors.projects.activity import in_service

#: How long before a membership ends its member is first told, and their workloads get a stop.
FIRST_NOTICE = timedelta(days=7)
_NOTICES = (FIRST_NOTICE, timedelta(hours=1))


class MembershipEnd(StopPolicy):
    reason = Reason.OWNER_REMOVED

    def cause(self, workload: Workload) -> str:
        return f"Your membership of {workload.project.name} is ending"

    def remedy(self, workload: Workload) -> str:
        return (
            "It goes on if a project admin gives you more time before then, or if you are the "
            "project's last admin."
        )

    def ending(self, workload: Workload) -> Status:
        message = f"It was stopped because the membership of its owner, {workload.owner}, ended."
        return Status(State.STOPPED, self.reason, message)

    def shortest_notice(self, workload: Workload) -> timedelta:
        """The removal is never put off, but a stop that is due still has its warning sent first."""
        return timedelta(seconds=1)

    def recheck(self, workload: Workload) -> Recheck:
        membership = workload.project.memberships.filter(user=workload.owner_id).first()
        if workload.owner.is_staff or (membership and not membership.ends_at):
            return Recheck.CANCEL
        # The membership's review comes first, as it may find that this is the last admin.
        stop = workload.stop_for(self.reason)
        is_due = stop and stop.is_announced and stop.at <= timezone.now()
        return Recheck.WAIT if membership and is_due else Recheck.PROCEED


MEMBERSHIP_END = MembershipEnd()


def plan_stops(membership: Membership, now: datetime) -> None:
    """Schedule, move or cancel the stops of the member's workloads for the membership's end."""
    # An operator needs no membership.
    end = None if membership.user.is_staff else membership.ends_at
    for workload in _active_workloads(membership):
        stop = workload.stop_for(MEMBERSHIP_END.reason)
        if end and end - FIRST_NOTICE <= now:
            # A warning that was sent after the end has moved the stop to just after itself.
            is_late = stop and stop.is_announced and end <= min(stop.at, timezone.now())
            if not (stop and stop.at == end) and not is_late:
                schedule_stop(workload, MEMBERSHIP_END, end)
        elif stop:
            cancel_stop(workload, MEMBERSHIP_END.reason)


def _active_workloads(membership: Membership) -> WorkloadQuerySet:
    return membership.project.workloads.active().filter(owner=membership.user).with_stops()


def warn_of_end(membership: Membership, end: datetime, now: datetime) -> datetime:
    """Send the warning that is due, once. Return the time of the next one, or else the end."""
    moments = [end - notice for notice in _NOTICES]
    if passed := sum(moment <= now for moment in moments):
        _tell(
            membership,
            key=f"{end.timestamp():.0f}/{passed}",
            title=f"Your membership of {membership.project.name} is ending",
            body=f"At {in_utc(end)} your workloads there are stopped, and you lose access to it "
            "and to your files. Download what you want to keep, or ask a project admin for more "
            "time.",
        )
    return [*moments, end][passed]


def expire_membership(membership: Membership, end: datetime) -> None:
    """Remove the member and stop their workloads, unless they are the project's last admin."""
    project, user = membership.project, membership.user
    if admin_memberships(project) == [membership.pk]:
        _keep_last_admin(membership, end)
        return
    plan_stops(membership, end)
    # Someone who has left is told nothing, so a warning that is late has to be sent now.
    for workload in _active_workloads(membership):
        process_stop(workload, MEMBERSHIP_END)
    remove_member(actor=Actor.system(), membership=membership)
    if may_launch(user.pk, project):
        return
    # The rows are locked, as the watcher writes to them without the project's lock.
    for workload in in_service(project.workloads.filter(owner=user)).select_for_update(no_key=True):
        if workload.is_active:
            process_stop(workload, MEMBERSHIP_END)
        else:
            # It sleeps, or is between two runs, so it has nothing to lose.
            end_workload(workload, MEMBERSHIP_END.ending(workload))


def _keep_last_admin(membership: Membership, end: datetime) -> None:
    project = membership.project
    membership.ends_at = None
    records.save(Actor.system(), membership, project)
    plan_stops(membership, end)
    enqueue.project_changed(project.pk)
    _tell(
        membership,
        key=f"{end.timestamp():.0f}/kept",
        title=f"Your membership of {project.name} goes on",
        body="You are its last admin, so your end date has been removed. To leave, make someone "
        "else an admin first.",
        page="members",
    )


def _tell(
    membership: Membership, *, key: str, title: str, body: str, page: str = "volumes"
) -> None:
    project, user = membership.project, membership.user
    notify(
        Topic.MEMBERSHIP,
        key=f"{membership.pk}/{key}",
        to=[user],
        title=title,
        body=body,
        path=reverse(page, args=[project.slug]),
        project=project,
        data={"user": user.username, "cause": "end_date", "ends_at": membership.ends_at},
    )

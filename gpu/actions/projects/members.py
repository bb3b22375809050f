from datetime import datetime

from django.db import transaction
from django.utils import timezone

from gpu.actions import enqueue, records
from gpu.actions.projects.departures import leave_project, user_role_changed
from gpu.actions.projects.robots import remove_robot
from gpu.models import Actor, Exclusion, Membership, Project
from gpu.rules.refusals import Invalid, InvalidState
from gpu.rules.states import Role
from gpu.selectors.permissions import require_project_admin
from gpu.selectors.quota.departments import check_managers_member, may_appoint_first_admin
from gpu.selectors.validation import changes_in, refuse_changes

_LAST_YEAR = 3000


@transaction.atomic
def save_member(*, actor: Actor, membership: Membership) -> Membership:
    """Save a membership. Its role then counts as set by hand, so groups do not change it."""
    project = records.lock_project(membership.project_id)
    if project.role_of(actor) is not Role.ADMIN:
        if not may_appoint_first_admin(actor, project):
            require_project_admin(actor, project)
        check_managers_member(actor, membership)
    enqueue.project_changed(project.pk)
    refuse_changes(membership, ["project", "user"], "Remove one and add the other.")
    check_member(membership)
    if membership.ends_at and "ends_at" in changes_in(membership):
        check_end(membership.ends_at)
    if project.memberships.filter(user=membership.user).exclude(pk=membership.pk).exists():
        raise Invalid({"user": f"{membership.user} is in this project already."})
    if membership.role != Role.ADMIN:
        _keep_an_admin(actor, membership)
    membership.from_group = False
    records.save(actor, membership, project)
    project.memberships.filter(pk=membership.pk).update(review_at=timezone.now())
    project.exclusions.filter(user=membership.user).delete()
    user_role_changed(actor, project, membership.user)
    return membership


@transaction.atomic
def remove_member(*, actor: Actor, membership: Membership) -> None:
    """Remove a member. Their running workloads go on, flagged for the project's admins."""
    project = records.lock_project(membership.project_id)
    require_project_admin(actor, project)
    enqueue.project_changed(project.pk)
    if membership.user.is_robot:
        return remove_robot(actor=actor, robot=membership.user)
    _keep_an_admin(actor, membership)
    if project.group_roles.exists():
        Exclusion.objects.get_or_create(project=project, user=membership.user)
    return end_membership(actor, membership)


def end_membership(actor: Actor, membership: Membership) -> None:
    """Delete a membership and the user's tokens for the project, and close their streams.

    The caller must hold the project's lock.
    """
    project = membership.project
    for token in membership.user.tokens.filter(project=project):
        records.delete(actor, token, project)
    enqueue.access_changed(membership.user_id)
    enqueue.project_changed(project.pk)
    records.delete(actor, membership, project)
    leave_project(actor, records.lock_project(project.pk), membership.user)


def check_member(membership: Membership) -> None:
    user = membership.user
    if membership.pk is None and not user.is_active:
        raise Invalid({"user": f"{user} has been disabled. An operator can enable them."})
    if user.is_robot and user.robot_of_id != membership.project_id:
        raise Invalid({"user": "A robot works only in the project that it belongs to."})
    if user.is_robot and membership.role == Role.ADMIN:
        raise Invalid({"role": "A robot can be a viewer or a member, and not an admin."})


def check_end(ends_at: datetime) -> None:
    if ends_at <= timezone.now():
        raise Invalid({"ends_at": "That time has passed. Give a later one, or remove the member."})
    if ends_at.year >= _LAST_YEAR:
        raise Invalid({"ends_at": "Leave it empty for a membership with no end."})


def admin_memberships(project: Project) -> list[int]:
    """Return the ids of the memberships of admins whose accounts are enabled."""
    admins = project.memberships.filter(role=Role.ADMIN, user__is_active=True)
    return list(admins.values_list("pk", flat=True))


def _keep_an_admin(actor: Actor, leaving: Membership) -> None:
    if not actor.is_operator and admin_memberships(leaving.project) == [leaving.pk]:
        raise InvalidState("This is the project's last admin. Make someone else an admin first.")

from django.db import transaction

from gpu.actions import records, wakeups
from gpu.actions.permissions import require_project_admin
from gpu.models import Actor, Membership, Project
from gpu.rules.refusals import Invalid, InvalidState
from gpu.rules.states import Role


@transaction.atomic
def save_member(*, actor: Actor, membership: Membership) -> Membership:
    project = _authorised(actor, membership)
    if project.memberships.filter(user=membership.user).exclude(pk=membership.pk).exists():
        raise Invalid({"user": f"{membership.user} is in this project already."})
    if membership.role != Role.ADMIN:
        _keep_an_admin(actor, membership)
    records.save(actor, membership, project)
    return membership


@transaction.atomic
def remove_member(*, actor: Actor, membership: Membership) -> None:
    """Their workloads go on, for the project's admins to manage."""
    project = _authorised(actor, membership)
    _keep_an_admin(actor, membership)
    records.delete(actor, membership, project)


def _authorised(actor: Actor, membership: Membership) -> Project:
    project = records.lock_project(membership.project_id)
    require_project_admin(actor, project)
    wakeups.project_changed(project.pk)
    return project


def _keep_an_admin(actor: Actor, leaving: Membership) -> None:
    admins = leaving.project.memberships.filter(role=Role.ADMIN).values_list("pk", flat=True)
    if not actor.is_operator and list(admins) == [leaving.pk]:
        raise InvalidState("This is the project's last admin. Make someone else an admin first.")

"""Making a link from a notebook's settings, and launching a member's own notebook from it."""

from dataclasses import asdict, replace
from typing import Any

from django.db import transaction

from gpu.actions import enqueue, records
from gpu.actions.workloads.launch import launch_workload
from gpu.actions.workloads.lifecycle import start_workload
from gpu.models import Actor, LaunchLink, User, Workload
from gpu.models.storage.secrets import secrets_for
from gpu.rules.refusals import Invalid, InvalidState, NameTaken
from gpu.rules.states import Kind, State
from gpu.rules.storage.volumes import VolumeKind
from gpu.selectors.permissions import require_launcher, require_project_admin
from gpu.selectors.scheduling.bookings import without_stale_booking
from gpu.selectors.validation import validate
from gpu.selectors.workloads.specs import LaunchRequest

MAX_LINKS = 100


@transaction.atomic
def create_link(*, actor: Actor, workload: Workload, name: str = "") -> LaunchLink:
    """Copy the settings of the actor's own notebook, with its pinned image and its variables."""
    project = records.lock_project(workload.project_id)
    require_project_admin(actor, project)
    if why := _why_not_shareable(actor, workload):
        raise Invalid({"workload": why})
    if project.launch_links.count() >= MAX_LINKS:
        raise InvalidState(f"A project has at most {MAX_LINKS} links. Delete one first.")
    spec = asdict(replace(workload.definition, after=[], after_any=[], public=False))
    link = LaunchLink(
        project=project, name=name or workload.name, product=workload.product, spec=spec
    )
    validate(link)
    link.save()
    # Not by `records.save`, which would copy the variables' values into the audit trail.
    records.audit(actor, "launchlink.create", link, project, workload=workload.pk)
    enqueue.project_changed(project.pk)
    return link


def _why_not_shareable(actor: Actor, workload: Workload) -> str:
    """Refuse now what would otherwise fail for every member who follows the link."""
    definition = workload.definition
    if workload.kind != Kind.NOTEBOOK or workload.owner != actor.user:
        return "Choose a notebook of your own."
    if definition.upload:
        return "An uploaded folder is yours alone. Put the files in git, or on a published volume."
    for secret in secrets_for(workload, definition).used_by(definition):
        if not secret.shared:
            return f"It uses your personal secret “{secret}”. Share that, or launch without it."
    mounted = workload.project.volumes.filter(claim__in=definition.claims.values())
    for volume in mounted.exclude(kind=VolumeKind.HOME):
        if not volume.many_machines:
            return f"Only one workload at a time can have its volume “{volume}”."
        if workload.project.private and volume.kind != VolumeKind.SHARED and not volume.published:
            return f"Members cannot see its volume “{volume}”. Publish that under Volumes first."
    return ""


@transaction.atomic
def delete_link(*, actor: Actor, link: LaunchLink) -> None:
    """Delete a link. The notebooks that were launched from it stay."""
    project = records.lock_project(link.project_id)
    require_project_admin(actor, project)
    records.audit(actor, "launchlink.delete", link, project)
    link.delete()
    enqueue.project_changed(project.pk)


def follow_link(*, actor: Actor, link: LaunchLink) -> Workload:
    """Return the actor's notebook for the link, launched or started if need be. Safe to repeat."""
    require_launcher(actor, link.project)
    assert actor.user is not None
    # The name is chosen first, so that two clicks at once choose the same one.
    name = link.name_for(actor.user)
    if (own := link.notebook_of(actor.user)) is None:
        spec = _spec_of(link, actor.user)
        request = LaunchRequest(link.project, link.product, spec, name, queue=True)
        try:
            return launch_workload(actor=actor, request=request)
        except NameTaken:
            # Another click may have launched it meanwhile.
            if (own := link.notebook_of(actor.user)) is None:
                raise
    if own.state == State.STOPPED:
        return start_workload(actor=actor, workload=own, queue=True)
    return own


def _spec_of(link: LaunchLink, member: User) -> dict[str, Any]:
    # A link that was made for a booked lesson goes on working afterwards, within the grants.
    booking = without_stale_booking(link.definition, link.project, member, link.product).booking
    # The link's maker chose the command, so the notebook gets no personal secret of the member's.
    return {**link.spec, "booking": booking, "link": link.name, "edited_by_other": True}

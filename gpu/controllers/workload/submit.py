"""Submitting a run: create its objects suspended, commit their UIDs, and only then activate it."""

import secrets

from django.utils import timezone

from gpu.actions.workloads.lifecycle import end_workload
from gpu.controllers.namespace.orphans import is_orphan
from gpu.controllers.namespace.sync import await_namespace, confirm_namespace, ensure_member_policy
from gpu.controllers.namespace.volumes import VolumeUnusable, confirm_volumes
from gpu.controllers.workload.secrets import SecretUnusable, secrets_of
from gpu.controllers.workload.sync import activate, attach
from gpu.controllers.workload.uploads import copy_upload
from gpu.kube.errors import ClusterError
from gpu.kube.runs import LiveRun
from gpu.models import Run
from gpu.rules.diagnosis.admission import rejection
from gpu.rules.kube import activation
from gpu.rules.kube.objects import Obj, name_of, type_of, uid_of
from gpu.rules.kube.ownership import ROOT_KINDS, of_kind
from gpu.rules.quota.namespace_snapshots import address_of
from gpu.rules.states import Reason, State, Status
from gpu.selectors.workloads.specs import taken_by_unmanaged_object


class _SubmitFailed(Exception):
    """The run cannot be submitted, and ends with the status `ending`."""

    def __init__(self, ending: Status) -> None:
        self.ending = ending


def submit(live: LiveRun) -> None:
    workload, run = live.workload, live.run
    # Wait for the quota first: a pod that an outdated quota refuses is retried only after a growing
    # back-off.
    await_namespace(workload.project)
    still_wanted = Run.objects.filter(pk=run.pk, workload__generation=workload.generation)
    try:
        if run.may_have_pods:
            # An earlier attempt created the objects and may have activated them. Never create
            # again.
            controller = live.controller()
        else:
            confirm_volumes(workload)
            _confirm_disk(live)
            ensure_member_policy(live.kube, workload.project, live.identity)
            copy_upload(live)
            created = [o for o in live.manifest if o["kind"] not in activation.ATTACHMENT_KINDS]
            stored = [_create(live, obj) for obj in created]
            controller = stored[-1]
            run.uids = {obj["kind"]: uid_of(obj) for obj in stored if obj["kind"] in ROOT_KINDS}
            if not still_wanted.update(uids=run.uids):
                return
        if controller:
            attach(live, controller, _attachments(live))
        activate(live, controller)
    except _SubmitFailed as failure:
        end_workload(workload, failure.ending)
    except SecretUnusable as error:
        message = f"{error} Edit it, then start it again."
        end_workload(workload, Status(State.STOPPED, Reason.SECRET_MISSING, message))
    except VolumeUnusable as error:
        end_workload(workload, Status(State.STOPPED, Reason.VOLUME_MISSING, str(error)))
    except ClusterError as error:
        if not error.is_final:
            raise
        confirm_namespace(workload.project)
        cause = run.backend_instance.explain_refusal(error.message)
        end_workload(workload, rejection(error.message, workload.project.cluster.contact, cause))
    else:
        still_wanted.update(activated_at=timezone.now())


def _confirm_disk(live: LiveRun) -> None:
    """Refuse once to start a machine whose disk has gone, so that a new disk is no surprise."""
    for disk in of_kind(live.manifest, activation.DISK_KIND):
        earlier = live.workload.runs.exclude(pk=live.run.pk).values_list("uids", flat=True)
        if earlier.last() and not live.kube.get(
            disk["kind"], live.identity.namespace, name_of(disk)
        ):
            raise VolumeUnusable(
                "Its disk was deleted outside the portal, and the files on it are lost. Start it "
                "again for a new disk from its image."
            )


def _attachments(live: LiveRun) -> list[Obj]:
    """Return the objects to attach at submission. A gate comes later, once its pod has a GPU."""
    listed = [obj for obj in live.manifest if obj["kind"] in activation.ATTACHMENT_KINDS]
    return [obj for obj in listed if not activation.is_gate(obj)] + secrets_of(live)


def _suspended(live: LiveRun, wanted: Obj) -> Obj:
    if not _needs_service_account(live, wanted):
        return activation.suspended(wanted)
    # Use a new name for each attempt, so that a create that arrives late never finds its
    # ServiceAccount. The name is also a label value, so it has to fit in 63 characters.
    return activation.with_service_account(
        wanted, f"job-{live.identity.name}-{secrets.token_hex(4)}"
    )


def _needs_service_account(live: LiveRun, wanted: Obj) -> bool:
    """Return True if the object is activated by creating a ServiceAccount, not by a patch."""
    namespace = live.identity.namespace
    match type_of(wanted):
        case "Job":
            # Kube-DC's standard roles can neither patch nor update a Job.
            return not live.kube.may("patch", "batch", "jobs", namespace)
        case "VolcanoJob":
            # Volcano treats a Job with no replicas as admitted. When that Job is scaled up, Volcano
            # creates its pods without waiting for the queue.
            return live.kube.may("create", "", "serviceaccounts", namespace)
    return False


def _create(live: LiveRun, wanted: Obj) -> Obj:
    try:
        stored = live.kube.create(_suspended(live, wanted))
    except ClusterError as error:
        if not error.already_exists:
            raise
        stored = _resolve_name_conflict(live, wanted)
    if cause := live.run.backend_instance.explain_dropped_fields(wanted, stored):
        contact = live.workload.project.cluster.contact
        raise _SubmitFailed(
            rejection(f"{address_of(wanted)} was not stored as sent.", contact, cause)
        )
    return stored


def _resolve_name_conflict(live: LiveRun, wanted: Obj) -> Obj:
    """Handle a name conflict: reuse the portal's own object, replace an orphan, or fail the run.

    The portal's own object comes from a create whose response was lost, or is an earlier run's
    disk.
    """
    existing = live.kube.get(type_of(wanted), live.identity.namespace, name_of(wanted))
    if existing and live.identity.made(existing):
        return existing
    if existing and not is_orphan(existing, live.workload.project, live.identity.installation):
        message = taken_by_unmanaged_object(address_of(wanted))
        raise _SubmitFailed(Status(State.FAILED, Reason.NAME_TAKEN, message))
    if existing:
        live.kube.delete(existing)
    return live.kube.create(_suspended(live, wanted))

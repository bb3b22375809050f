"""Reconciling one volume with its claim. Safe to run at any time, any number of times."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.utils import timezone

from gpu.actions import enqueue
from gpu.controllers.locks import exclusive
from gpu.controllers.namespace.file_pods import close_file_pod
from gpu.controllers.namespace.sync import NamespaceNotReady, await_namespace, confirm_namespace
from gpu.kube.client import Kube, connect
from gpu.kube.errors import ClusterError
from gpu.models import Installation, Volume, Workload
from gpu.rules.kube.api_types import header_of
from gpu.rules.kube.objects import Obj, is_deleting, labels_of, uid_of
from gpu.rules.kube.ownership import INSTALLATION_LABEL, VOLUME_LABEL
from gpu.rules.storage import volumes
from gpu.rules.storage.volumes import VolumeKind, VolumeState

_CLAIM = "PersistentVolumeClaim"
_MIN_RETRY, _MAX_RETRY = timedelta(seconds=1), timedelta(minutes=1)

#: New values for a volume's fields, by field name.
FieldUpdates = dict[str, Any]


class VolumeUnusable(Exception):
    pass


def confirm_volumes(workload: Workload) -> None:
    """Check each of the workload's volumes against the cluster, and raise if one is unusable.

    A pod refers to a claim by name, and would just as well mount an unmanaged claim of that name.
    """
    for claim in workload.definition.claims.values():
        known = workload.project.volumes.filter(claim=claim).first()
        volume = known and sync_volume(known.pk, wait=2)
        if known and volume is None:
            raise ClusterError(0, f"The volume “{known}” is being changed.")
        if volume is None or volume.state in (VolumeState.FAILED, VolumeState.DELETING):
            cause = volume.message if volume else "It was deleted."
            raise VolumeUnusable(f"Its volume “{volume or claim}” cannot be used. {cause}")
        if not volume.many_machines:
            # A file pod on another node would keep the volume from the workload.
            close_file_pod(volume)


def sync_volume(volume_id: UUID | str, wait: float = 0) -> Volume | None:
    """Sync the volume and return it. Return None if it is gone, locked or was changed meanwhile."""
    with exclusive(f"volume {volume_id}", wait=wait) as held:
        rows = Volume.objects.select_related("project__cluster", "project__status")
        volume = rows.filter(pk=volume_id).first() if held else None
        if volume is None:
            return None
        try:
            updates = _converge(connect(volume.project.cluster), volume)
        except (ClusterError, NamespaceNotReady) as error:
            # A ready volume is only being checked, and would keep the message afterwards.
            is_ready = volume.state == VolumeState.READY
            updates = {} if is_ready else {"message": f"The portal keeps trying. {error}"}
            _write(volume, updates, retry=is_ready and volume.due_at is not None)
            raise
        if updates is None:
            volume.delete()
            enqueue.project_changed(volume.project_id)
        return volume if updates is not None and _write(volume, updates) else None


def _write(volume: Volume, updates: FieldUpdates, *, retry: bool = False) -> bool:
    changed = any(getattr(volume, name) != value for name, value in updates.items())
    vars(volume).update(updates)
    now = timezone.now()
    # A shared volume can be registered before its claim exists, so keep checking a failed one.
    failed_for_good = volume.state == VolumeState.FAILED and volume.kind != VolumeKind.SHARED
    settled = (volume.state == VolumeState.READY or failed_for_good) and not retry
    due_at = (
        None if settled else now + min(max((now - volume.asked_at) / 4, _MIN_RETRY), _MAX_RETRY)
    )
    as_read = Volume.objects.filter(pk=volume.pk, asked_at=volume.asked_at)
    written = as_read.update(**updates, due_at=due_at)
    if changed:
        enqueue.project_changed(volume.project_id)
    return bool(written)


def _converge(kube: Kube, volume: Volume) -> FieldUpdates | None:
    """Create, resize or delete the claim. Return the fields to save, or None once it is gone."""
    deleting, project = volume.state == VolumeState.DELETING, volume.project
    if deleting:
        close_file_pod(volume)
    if volume.kind == VolumeKind.SHARED:
        return None if deleting else _describe(kube, volume)
    if not (volume.uid or deleting or volume.state == VolumeState.FAILED):
        # In a new namespace, even a read is refused until the portal has bound its role there.
        await_namespace(project)
    try:
        claim = kube.get(_CLAIM, project.namespace, volume.claim)
        ours = claim if claim and _is_ours(claim, volume) else None
        if deleting:
            return _delete(kube, volume, ours) if ours else None
        if volume.uid and (ours is None or is_deleting(ours)):
            return _failed("Someone deleted its claim outside the portal. Delete it here too.")
        if claim and not ours:
            return _failed(
                "The project's namespace has a claim by this name that the portal did not make. "
                "Delete this volume, which leaves that claim alone, and choose another name."
            )
        if ours is None and volume.state == VolumeState.FAILED:
            return {}
        ours = ours or _create(kube, volume)
    except ClusterError as error:
        if volume.uid or not _is_refusal(error):
            raise
        if deleting:
            return None
        confirm_namespace(project)
        return _failed(_refused("to make it", volume, error))
    return {"uid": uid_of(ours), **_resize(kube, volume, ours)}


def _is_ours(claim: Obj, volume: Volume) -> bool:
    """Match by UID, or by label while the UID is unknown, as after a lost create response."""
    if volume.uid:
        return uid_of(claim) == volume.uid
    return labels_of(claim).get(VOLUME_LABEL) == str(volume.pk)


def _create(kube: Kube, volume: Volume) -> Obj:
    project, cluster = volume.project, volume.project.cluster
    labels = {INSTALLATION_LABEL: Installation.label(), VOLUME_LABEL: str(volume.pk)}
    storage_class = cluster.shared_storage_class if volume.many_machines else cluster.storage_class
    spec = volumes.claim_spec(volume.size, storage_class, many_machines=volume.many_machines)
    metadata = {"name": volume.claim, "namespace": project.namespace, "labels": labels}
    return kube.create({**header_of(_CLAIM), "metadata": metadata, "spec": spec})


def _resize(kube: Kube, volume: Volume, claim: Obj) -> FieldUpdates:
    size = volumes.requested_size(claim)
    if size >= volume.size and volume.state != VolumeState.GROWING:
        note = volume.message if volume.state == VolumeState.READY else ""
        return {"state": VolumeState.READY, "size": size, "message": note}
    # Kubernetes lets only a bound claim grow.
    if size < volume.size and volumes.is_bound(claim):
        requests = {"requests": {"storage": volume.quantity}}
        try:
            kube.patch(claim, {"metadata": {"uid": uid_of(claim)}, "spec": {"resources": requests}})
        except ClusterError as error:
            if not _is_refusal(error):
                raise
            message = _refused("to grow it", volume, error)
            return {"state": VolumeState.READY, "size": size, "message": message}
    state, message = volumes.expansion_status(claim, volume.size)
    return {"state": state, "message": message}


def _delete(kube: Kube, volume: Volume, claim: Obj) -> FieldUpdates:
    if not is_deleting(claim):
        kube.delete(claim)
    if timezone.now() - volume.asked_at < _MAX_RETRY:
        return {}
    return {"message": "The cluster keeps it. A pod made outside the portal may be using it."}


def _describe(kube: Kube, volume: Volume) -> FieldUpdates:
    namespace = volume.project.namespace
    claim = kube.get(_CLAIM, namespace, volume.claim)
    if claim is None:
        contact = volume.project.cluster.contact
        return _failed(f"Namespace {namespace} has no claim {volume.claim}. Tell {contact}.")
    return {
        "state": VolumeState.READY,
        "message": "",
        "size": volumes.requested_size(claim),
        "many_machines": volumes.serves_many_machines(claim),
    }


def _is_refusal(error: ClusterError) -> bool:
    return error.is_final or "exceeded quota" in error.message


def _refused(what: str, volume: Volume, error: ClusterError) -> str:
    contact = volume.project.cluster.contact
    return f"The cluster refused {what}. Show this to {contact}: {error.message}"


def _failed(message: str) -> FieldUpdates:
    return {"state": VolumeState.FAILED, "message": message}

"""Copying an upload to the cluster for its first run, and removing it after its last.

All runs of one upload share one copy, so a thousand jobs write it to etcd once. The portal may
create Secrets but not read or delete them. An empty ConfigMap therefore owns a copy's Secrets, and
Kubernetes deletes them when the portal deletes that ConfigMap.
"""

import logging

from django.db import transaction
from django.db.models import QuerySet

from gpu.actions.records import lock_project
from gpu.backends.common import uploads
from gpu.controllers.locks import exclusive
from gpu.kube.client import connect
from gpu.kube.errors import ClusterError
from gpu.kube.runs import LiveRun
from gpu.models import CodeUpload, Installation, UploadCopy
from gpu.rules.kube.api_types import header_of
from gpu.rules.kube.objects import Obj, labels_of, owned_by, uid_of
from gpu.rules.kube.ownership import INSTALLATION_LABEL, UPLOAD_LABEL
from gpu.rules.states import HOLDING, State
from gpu.rules.storage.uploads import UploadLayout

logger = logging.getLogger(__name__)

#: Seconds that a run waits while another run's worker makes the copy. After that it is retried.
_PATIENCE = 2


def copy_upload(live: LiveRun) -> None:
    """Return once the run's upload, if it has one, is whole on the cluster."""
    upload_id, layout = live.run.definition.upload, live.run.definition.upload_layout
    if not (upload_id and layout) or _is_whole(live, layout):
        return
    with exclusive(layout["name"], wait=_PATIENCE) as held:
        if not held:
            raise ClusterError(0, "Its uploaded folder is still being copied to the cluster.")
        if not _is_whole(live, layout):
            _create(live, upload_id, layout)


def distrust_copy(live: LiveRun) -> None:
    """Have the upload's next run create any missing Secret. The portal cannot check for one."""
    if layout := live.run.definition.upload_layout:
        UploadCopy.objects.filter(name=layout["name"]).update(uid="")


def remove_unused_copies(copies: QuerySet[UploadCopy]) -> None:
    """Delete those of the copies that no workload runs in or is queued for."""
    for copy in copies.select_related("upload__project__cluster").defer("upload__content"):
        try:
            if _retire(copy):
                _delete(copy)
        except ClusterError as error:
            logger.info("%s is left on its cluster for now: %s", copy, error)


def _is_whole(live: LiveRun, layout: UploadLayout) -> bool:
    copy = UploadCopy.objects.filter(name=layout["name"]).exclude(uid="").first()
    owner = copy and live.kube.get("ConfigMap", live.identity.namespace, copy.name)
    return bool(copy and owner and uid_of(owner) == copy.uid)


def _create(live: LiveRun, upload_id: str, layout: UploadLayout) -> None:
    name, namespace, labels = layout["name"], live.identity.namespace, _labels(upload_id)
    UploadCopy.objects.get_or_create(name=name, upload_id=upload_id)
    owner = live.kube.get("ConfigMap", namespace, name) or live.kube.create(
        header_of("ConfigMap")
        | {"metadata": {"name": name, "namespace": namespace, "labels": labels}}
    )
    archive = CodeUpload.objects.values_list("content", flat=True).get(pk=upload_id)
    parts = uploads.secrets(bytes(archive), layout, live.identity, labels)
    live.kube.ensure_all(owned_by(part, owner) for part in parts)
    UploadCopy.objects.filter(name=name).update(uid=uid_of(owner))


def _retire(copy: UploadCopy) -> bool:
    """Return True if the copy is unused, and no later run can be given it."""
    upload = copy.upload
    if copy.name != upload.layout["name"]:
        return True
    users = upload.project.workloads.filter(
        state__in=(State.QUEUED, *HOLDING), spec__upload=str(upload.pk)
    )
    # Checked first without the lock, because most copies are in use.
    if users.exists():
        return False
    with transaction.atomic():
        # Admission reads the copy's name under this lock.
        lock_project(upload.project_id)
        if users.exists():
            return False
        unchanged = CodeUpload.objects.filter(pk=upload.pk, copy_number=upload.copy_number)
        unchanged.update(copy_number=upload.copy_number + 1)
    return True


def _delete(copy: UploadCopy) -> None:
    project, owner = copy.upload.project, None
    kube = connect(project.cluster)
    try:
        owner = kube.get("ConfigMap", project.namespace, copy.name)
    except ClusterError as error:
        # Without the right to ConfigMaps, the portal has not made this one either.
        if copy.uid or not error.is_final:
            raise
    if owner and _is_own(owner, copy):
        kube.delete(owner)
    copy.delete()


def _is_own(owner: Obj, copy: UploadCopy) -> bool:
    return _labels(str(copy.upload_id)).items() <= labels_of(owner).items()


def _labels(upload_id: str) -> dict[str, str]:
    return {INSTALLATION_LABEL: Installation.label(), UPLOAD_LABEL: upload_id}

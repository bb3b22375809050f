"""Keeping a project's namespace and quota equal to its grants."""

import time
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from gpu.actions import wakeups
from gpu.actions.admission import serve_queue
from gpu.actions.overuse import review_use
from gpu.actions.records import lock_project
from gpu.cluster.client import Kube, connect
from gpu.cluster.errors import ClusterError
from gpu.clusterconfig import namespaces
from gpu.control.drift import note_drift, note_written
from gpu.control.locks import exclusive
from gpu.models import Installation, NamespaceStatus, Project
from gpu.models.accounts import account_of, catalog_of
from gpu.rules.objects import Obj, is_deleting, labels_of, uid_of
from gpu.rules.ownership import INSTALLATION_LABEL
from gpu.rules.quotas import OWN_QUOTA, is_as_wanted, is_in_force
from gpu.rules.states import QuotaMode

_RETRY = timedelta(seconds=3)
#: Seconds to wait for the quota controller before leaving the matter to the sweep.
_PATIENCE = 2


class NamespaceNotReady(Exception):
    pass


def await_namespace(project: Project) -> None:
    """Return only if the project's quota on the cluster is the one that its grants call for."""
    status = project.status
    if project.mode is QuotaMode.MANAGED and _is_due(status) and not status.sync_error:
        sync_namespace(project.pk, wait=_PATIENCE)
        status.refresh_from_db()
        if _is_due(status) and not status.sync_error:
            raise NamespaceNotReady("The project's quota is being written.")
    if project.mode is QuotaMode.MANAGED and status.sync_error:
        raise NamespaceNotReady(status.sync_error)


def sync_namespace(project_id: int, wait: float = 0) -> None:
    with exclusive(f"namespace {project_id}", wait=wait) as held:
        project = Project.objects.with_status().filter(pk=project_id).first() if held else None
        if project is None or not _is_due(project.status):
            return
        error, due = "", _next_boundary(project)
        try:
            if project.mode is QuotaMode.MANAGED:
                _write(connect(project.cluster), project)
        except (ClusterError, NamespaceNotReady) as cause:
            error, due = str(cause), timezone.now() + _RETRY

        with transaction.atomic():
            # A grant may have started or ended, and no action runs at such a moment.
            locked = lock_project(project_id)
            review_use(locked)
            serve_queue(locked)
            status = NamespaceStatus.objects.filter(project=project)
            status.update(sync_error=error)
            # An action that has asked for another sync in the meantime keeps its request.
            status.filter(sync_due_at=project.status.sync_due_at).update(sync_due_at=due)
            wakeups.project_changed(project_id)


def _is_due(status: NamespaceStatus) -> bool:
    return status.sync_due_at is not None and status.sync_due_at <= timezone.now()


def _next_boundary(project: Project) -> datetime | None:
    now = timezone.now()
    periods = project.grants.filter(revoked_at=None).values_list("starts_at", "ends_at")
    return min((at for period in periods for at in period if at and at > now), default=None)


def _write(kube: Kube, project: Project) -> None:
    installation = Installation.label()
    _ensure_namespace(kube, project, installation)
    hard = account_of(project, catalog_of(project)).wanted_quota
    quota = _ensure_quota(kube, project, namespaces.quota(project.namespace, installation, hard))
    note_written(project, hard)
    deadline = time.monotonic() + _PATIENCE
    while not is_in_force(quota, hard):
        if time.monotonic() > deadline:
            raise NamespaceNotReady("The cluster has not put the project's quota in force yet.")
        time.sleep(0.02)
        quota = kube.get("ResourceQuota", project.namespace, OWN_QUOTA) or {}


def _ensure_namespace(kube: Kube, project: Project, installation: str) -> None:
    name = project.namespace
    found = kube.get("Namespace", "", name)
    if found is None and not project.makes_namespace:
        raise NamespaceNotReady(f"Namespace {name} does not exist.")
    found = found or kube.create(namespaces.namespace(name, installation))
    if is_deleting(found):
        raise NamespaceNotReady(f"Namespace {name} is being deleted.")
    if not project.makes_namespace:
        return
    if labels_of(found).get(INSTALLATION_LABEL) != installation:
        raise NamespaceNotReady(f"Namespace {name} exists, and this portal did not make it.")
    kube.ensure(namespaces.network_policy(name, installation))


def _ensure_quota(kube: Kube, project: Project, wanted: Obj) -> Obj:
    found = kube.get("ResourceQuota", project.namespace, OWN_QUOTA)
    note_drift(project, found, wanted["spec"]["hard"])
    quota = found or kube.create(wanted)
    labelled = labels_of(wanted).items() <= labels_of(quota).items()
    if uid_of(quota) != project.status.quota_uid:
        if not labelled:
            raise NamespaceNotReady(f"A quota named {OWN_QUOTA} exists, and is not this portal's.")
        NamespaceStatus.objects.filter(project=project).update(quota_uid=uid_of(quota))
    if labelled and is_as_wanted(quota, wanted["spec"]["hard"]):
        return quota
    # With no resourceVersion, this does not clash with the controller's writes to the status.
    return kube.replace(wanted | {"metadata": wanted["metadata"] | {"uid": uid_of(quota)}})

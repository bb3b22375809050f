"""Syncing a project's namespace: the portal's RoleBinding, the NetworkPolicy and the quota."""

import time
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from gpu.actions import enqueue
from gpu.actions.quota.overuse import reconcile_overuse
from gpu.actions.records import lock_project
from gpu.actions.workloads.admission import serve_queue
from gpu.clusterconfig import namespaces, rbac
from gpu.controllers.locks import exclusive
from gpu.controllers.namespace.drift import note_drift, note_written, request_sync
from gpu.kube.client import Kube, connect
from gpu.kube.errors import ClusterError
from gpu.models import Installation, NamespaceStatus, Project, Volume
from gpu.rules.kube.objects import Obj, is_deleting, labels_of, uid_of
from gpu.rules.kube.ownership import INSTALLATION_LABEL, MANAGED_LABEL, RunIdentity
from gpu.rules.quota.resource_quotas import OWN_QUOTA, is_in_force, quota_spec_matches
from gpu.rules.states import QuotaMode
from gpu.selectors.quota.snapshots import catalog_of, quota_snapshot_of

_RETRY = timedelta(seconds=3)
#: Seconds to wait for Kubernetes' quota controller before leaving the retry to the resync.
_QUOTA_WAIT = 2
#: Seconds to wait before each try at getting the portal's rights in a namespace.
_CACHE_PAUSES = (0, 0.02, 0.1, 0.4, 1)


class NamespaceNotReady(Exception):
    pass


def await_namespace(project: Project) -> None:
    """Run any due sync. Raise `NamespaceNotReady` unless the cluster's quota matches the grants."""
    status = project.status
    if not _needs_sync(project):
        return
    if _is_due(status) and not status.sync_error:
        has_synced = sync_namespace(project.pk, wait=_QUOTA_WAIT)
        status.refresh_from_db()
        # This sync covered every change from before the call. Waiting for later ones too would
        # hold back all of a project's launches for as long as its grants or loans keep changing.
        if not has_synced and _is_due(status) and not status.sync_error:
            raise NamespaceNotReady("The project's quota is being written.")
    if status.sync_error:
        raise NamespaceNotReady(status.sync_error)


def confirm_namespace(project: Project) -> None:
    """Raise `NamespaceNotReady` if the namespace, or the portal's rights in it, have been deleted.

    Call this before treating a refusal as final. A sync brings both back, and the request can then
    be made again.
    """
    if not _needs_sync(project):
        return
    kube = connect(project.cluster)
    found = kube.get("Namespace", "", project.namespace)
    if found is None or is_deleting(found) or not _has_rights(kube, project):
        request_sync(project)
        raise NamespaceNotReady(
            f"Namespace {project.namespace}, or the portal's RoleBinding in it, has been deleted."
        )


def sync_namespace(project_id: int, wait: float = 0) -> bool:
    """Return False if no sync was due, or if another worker was still running one after `wait`."""
    with exclusive(f"namespace {project_id}", wait=wait) as held:
        project = Project.objects.with_status().filter(pk=project_id).first() if held else None
        if project is None or not _is_due(project.status):
            return False
        error, due = "", _next_boundary(project)
        try:
            if project.mode is QuotaMode.MANAGED:
                _write(connect(project.cluster), project)
            elif _needs_sync(project):
                _obtain_rights(connect(project.cluster), project)
        except (ClusterError, NamespaceNotReady) as cause:
            error, due = str(cause), timezone.now() + _RETRY

        with transaction.atomic():
            # Nothing else runs when a grant starts or ends, so review the use and the queue here.
            locked = lock_project(project_id)
            reconcile_overuse(locked)
            serve_queue(locked)
            status = NamespaceStatus.objects.filter(project=project)
            status.update(sync_error=error)
            # If an action has requested another sync meanwhile, keep its due time.
            status.filter(sync_due_at=project.status.sync_due_at).update(sync_due_at=due)
            enqueue.project_changed(project_id)
    return True


def _needs_sync(project: Project) -> bool:
    """Return True if the portal writes to the project's namespace.

    On a managed cluster, even a project in external mode needs the portal's RoleBinding.
    """
    return QuotaMode.MANAGED in (project.mode, project.cluster.quota_mode)


def _is_due(status: NamespaceStatus) -> bool:
    return status.sync_due_at is not None and status.sync_due_at <= timezone.now()


def _next_boundary(project: Project) -> datetime | None:
    """Return the next time at which one of the project's grants or bookings starts or ends."""
    now = timezone.now()
    periods = project.grants.filter(revoked_at=None).values_list("starts_at", "ends_at")
    booked = project.bookings.confirmed().values_list("starts_at", "ends_at")
    times = (at for period in periods.union(booked) for at in period)
    return min((at for at in times if at and at > now), default=None)


def _write(kube: Kube, project: Project) -> None:
    installation = Installation.label()
    _ensure_namespace(kube, project, installation)
    _ensure_binding(kube, project)
    _ensure_network_policy(kube, project, installation)
    hard = quota_snapshot_of(project, catalog_of(project)).wanted_quota
    quota = _ensure_quota(kube, project, namespaces.quota(project.namespace, installation, hard))
    note_written(project, hard)
    deadline = time.monotonic() + _QUOTA_WAIT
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
    if labels_of(found).get(INSTALLATION_LABEL) == installation:
        return
    if project.makes_namespace:
        raise NamespaceNotReady(f"Namespace {name} exists, and this portal did not make it.")
    if labels_of(found).get(MANAGED_LABEL) != "true":
        raise NamespaceNotReady(
            f"The cluster's administrator has to let the portal use namespace {name}, with: "
            f"kubectl label namespace {name} {MANAGED_LABEL}=true"
        )


def _obtain_rights(kube: Kube, project: Project) -> None:
    """Get rights in an external-mode project's namespace, unless its platform has granted them."""
    try:
        _ensure_namespace(kube, project, Installation.label())
    except NamespaceNotReady:
        if not _has_rights(kube, project):
            raise
    else:
        _ensure_binding(kube, project)


def _has_rights(kube: Kube, project: Project) -> bool:
    return kube.may("create", "apps", "deployments", project.namespace)


def _ensure_binding(kube: Kube, project: Project) -> None:
    if project.cluster.quota_mode != QuotaMode.MANAGED:
        return
    wanted = rbac.project_binding(project.namespace, kube.username())
    # The API server authorises from caches, which lag behind a new namespace, label or binding.
    refusal = ""
    for pause in _CACHE_PAUSES:
        time.sleep(pause)
        try:
            found = kube.get("RoleBinding", project.namespace, rbac.PROJECT_ROLE)
            if found is None:
                kube.create(wanted)
            elif found.get("subjects") != wanted["subjects"]:
                kube.replace(wanted)
            if _has_rights(kube, project):
                return
        except ClusterError as error:
            if error.status not in (403, 404):
                raise
            refusal = f" The cluster said: {error.message}"
    raise NamespaceNotReady(
        f"The portal has no rights in namespace {project.namespace}. The cluster's administrator "
        f"has to apply `gpu-portal cluster-config {project.cluster} --only rbac`.{refusal}"
    )


def _ensure_network_policy(kube: Kube, project: Project, installation: str) -> None:
    ranges = project.cluster.allowed_private_ranges
    wanted = namespaces.network_policy(
        project.namespace, installation, ranges, is_private=project.private
    )
    found = kube.get("NetworkPolicy", project.namespace, rbac.NAME) or kube.create(wanted)
    if not project.makes_namespace and labels_of(found).get(INSTALLATION_LABEL) != installation:
        raise NamespaceNotReady(
            f"A NetworkPolicy named {rbac.NAME} exists, and is not this portal's."
        )
    if found["spec"] != wanted["spec"]:
        kube.replace(found | {"spec": wanted["spec"]})


def ensure_member_policy(kube: Kube, project: Project, identity: RunIdentity) -> None:
    """In a private project, let the pods of the run's owner reach each other."""
    if not identity.member or project.mode is not QuotaMode.MANAGED:
        return
    wanted = namespaces.member_policy(project.namespace, identity.installation, identity.member)
    try:
        kube.create(wanted)
    except ClusterError as error:
        if not error.already_exists:
            raise


def _ensure_quota(kube: Kube, project: Project, wanted: Obj) -> Obj:
    found = kube.get("ResourceQuota", project.namespace, OWN_QUOTA)
    note_drift(project, found, wanted["spec"]["hard"])
    quota = found or kube.create(wanted)
    labelled = labels_of(wanted).items() <= labels_of(quota).items()
    if uid_of(quota) != project.status.quota_uid:
        if not labelled:
            raise NamespaceNotReady(f"A quota named {OWN_QUOTA} exists, and is not this portal's.")
        if project.status.quota_uid:
            # The quota may have gone with its whole namespace, and so with the volumes' claims.
            Volume.objects.filter(project=project, due_at=None).update(due_at=timezone.now())
        NamespaceStatus.objects.filter(project=project).update(quota_uid=uid_of(quota))
    if labelled and quota_spec_matches(quota, wanted["spec"]["hard"]):
        return quota
    # With no resourceVersion, this does not clash with the controller's writes to the status.
    return kube.replace(wanted | {"metadata": wanted["metadata"] | {"uid": uid_of(quota)}})

"""Detecting that the portal's ResourceQuota differs from what the project's grants require.

The watcher sees the difference in its cache and enqueues a namespace sync. The worker reads the
quota from the API server, and can tell an outside edit from a change of grants.
"""

from collections.abc import Sequence

from django.utils import timezone

from gpu.actions import enqueue
from gpu.models import NamespaceStatus, Product, Project
from gpu.rules.kube.objects import Obj, name_of
from gpu.rules.quota.resource_quotas import OWN_QUOTA, quota_spec_matches
from gpu.rules.states import QuotaMode
from gpu.selectors.quota.snapshots import quota_snapshot_of


class QuotaGuard:
    def __init__(self) -> None:
        self._approved: dict[str, Obj] = {}

    def check(self, project: Project, quotas: list[Obj], catalog: Sequence[Product]) -> bool:
        """Return True if the quota matches the grants. Otherwise enqueue a sync to restore it."""
        if project.mode is QuotaMode.EXTERNAL:
            return True
        quota = next(({"spec": q["spec"]} for q in quotas if name_of(q) == OWN_QUOTA), None)
        if quota and quota == self._approved.get(project.namespace):
            return True
        if quota and quota_spec_matches(quota, quota_snapshot_of(project, catalog).wanted_quota):
            self._approved[project.namespace] = quota
            return True
        self._approved.pop(project.namespace, None)
        request_sync(project)
        return False


def request_sync(project: Project) -> None:
    """Have the namespace synced now, unless a sync is already due or is being retried."""
    now, status = timezone.now(), NamespaceStatus.objects.filter(project=project, sync_error="")
    if status.exclude(sync_due_at__lte=now).update(sync_due_at=now):
        enqueue.sync_namespace(project.pk)


def note_drift(project: Project, found: Obj | None, wanted: dict[str, str]) -> None:
    """Record the time if the quota was edited or deleted outside the portal.

    `found` is the quota as just read, or None if it does not exist.
    """
    written = project.status.quota_written
    if written is None or (
        found and any(quota_spec_matches(found, own) for own in (written, wanted))
    ):
        return
    NamespaceStatus.objects.filter(project=project).update(quota_drifted_at=timezone.now())


def note_written(project: Project, hard: dict[str, str]) -> None:
    if hard != project.status.quota_written:
        NamespaceStatus.objects.filter(project=project).update(quota_written=hard)

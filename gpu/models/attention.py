"""What an operator should look at, worked out from what the watcher and the workers last wrote."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.db import models
from django.db.models import Q
from django.utils import timezone

from gpu.models.clusters import Cluster
from gpu.models.projects import Project
from gpu.models.workloads import Workload
from gpu.rules.states import Reason, State

SLOW_RELEASE = timedelta(minutes=5)
_MOST = 50


@dataclass(frozen=True)
class Concern:
    about: models.Model
    text: str

    @property
    def kind(self) -> str:
        return str(self.about._meta.model_name)


def needs_attention() -> list[Concern]:
    return [*_clusters(), *_workloads(), *_projects()]


def _clusters() -> Iterator[Concern]:
    for cluster in Cluster.objects.select_related("status"):
        if cluster.status.is_stale:
            yield Concern(cluster, cluster.status.error or "No watcher is reporting on it.")


def _workloads() -> Iterator[Concern]:
    reasons = [
        Reason.NODE_UNREACHABLE,
        Reason.CLEANUP_BLOCKED,
        Reason.NO_MATCHING_NODE,
        Reason.NODE_FAULT,
    ]
    slow = Q(state=State.RELEASING, state_since__lt=timezone.now() - SLOW_RELEASE)
    for workload in Workload.objects.holding().filter(Q(reason__in=reasons) | slow)[:_MOST]:
        cause = workload.detail or workload.message
        yield Concern(workload, f"{workload.get_state_display()}, {workload.reason}. {cause}")


def _projects() -> Iterator[Concern]:
    fine = Q(status__watch_error="", status__sync_error="")
    concerned = Project.objects.filter(~fine | Q(status__seen__orphans__0__isnull=False))
    for project in concerned.select_related("status")[:_MOST]:
        status = project.status
        if error := status.sync_error or status.watch_error:
            yield Concern(project, error)
        if orphans := status.picture.orphans:
            listed = ", ".join(orphans[:10])
            yield Concern(project, f"These have the portal's labels but no workload: {listed}.")

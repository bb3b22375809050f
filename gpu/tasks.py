"""The Celery tasks. Each takes at most an id, and reads the rest from the database."""

import math
import time
from collections.abc import Callable
from contextvars import copy_context
from datetime import timedelta
from functools import partial, wraps
from typing import Any

from celery import current_task, shared_task
from django.conf import settings
from django.db.models import Model

from gpu.actions import enqueue
from gpu.controllers.bulkhead import Bulkhead
from gpu.controllers.logs import store
from gpu.controllers.namespace import file_pods, orphans, sync, volumes
from gpu.controllers.namespace.sync import NamespaceNotReady
from gpu.controllers.periodic import (
    calendars,
    deliveries,
    kueue,
    products,
    queues,
    readings,
    restores,
    retention,
    statements,
    usage_sums,
)
from gpu.controllers.periodic.resync import resync as resync_database
from gpu.controllers.workload import backoff, uploads
from gpu.controllers.workload.reconcile import reconcile as reconcile_workload
from gpu.kube.errors import ClusterError
from gpu.kube.restores.hold import mark
from gpu.models import Cluster, Project, UploadCopy, Volume, Workload
from gpu.rules.notifications.deliveries import Lane

_Task = Callable[[Any], None]
_PATHS_TO_CLUSTER: dict[type[Model], str] = {
    Cluster: "pk",
    Project: "cluster",
    Volume: "project__cluster",
    Workload: "project__cluster",
}
_bulkhead = Bulkhead(settings.CELERY_WORKER_CONCURRENCY)


def _calls_cluster_of(model: type[Model], send: _Task) -> Callable[[_Task], _Task]:
    """Run a task within its cluster's share of the threads. `send` enqueues the same task."""

    def decorate(task: _Task) -> _Task:
        @wraps(task)
        def limited(pk: Any) -> None:
            row = model._default_manager.filter(pk=pk).order_by()
            clusters = tuple(row.values_list(_PATHS_TO_CLUSTER[model], flat=True))
            # The context has the id of the request that caused the task, for the logs.
            resend = partial(copy_context().run, send, pk)
            with _bulkhead.slot(clusters, (send, str(pk)), resend) as may_run:
                if may_run:
                    task(pk)

        return limited

    return decorate


@shared_task(name="gpu.reconcile")
@_calls_cluster_of(Workload, enqueue.reconcile)
def reconcile(workload_id: str) -> None:
    reconcile_workload(workload_id)


@shared_task(name="gpu.serve_queue")
def serve_queue(project_id: int) -> None:
    queues.serve(project_id)


@shared_task(name="gpu.sync_namespace")
@_calls_cluster_of(Project, enqueue.sync_namespace)
def sync_namespace(project_id: int) -> None:
    sync.sync_namespace(project_id)


@shared_task(name="gpu.sync_volume", throws=(ClusterError, NamespaceNotReady))
@_calls_cluster_of(Volume, enqueue.sync_volume)
def sync_volume(volume_id: str) -> None:
    volumes.sync_volume(volume_id)


@shared_task(name="gpu.expire_file_pod", throws=(ClusterError,))
@_calls_cluster_of(Volume, enqueue.expire_file_pod)
def expire_file_pod(volume_id: str) -> None:
    file_pods.expire_file_pod(volume_id)


@shared_task(name="gpu.deliver")
def deliver(lane: str) -> None:
    deliveries.deliver(Lane(lane))


@shared_task(name="gpu.review_product")
def review_product(product_id: int) -> None:
    products.review_product(product_id)


@shared_task(name="gpu.review_calendars")
def review_calendars(cluster_id: int) -> None:
    calendars.review_calendars(cluster_id)


@shared_task(name="gpu.collect_readings")
def collect_readings(cluster_id: int) -> None:
    readings.collect(cluster_id)


@shared_task(name="gpu.resync")
def resync() -> None:
    sent_at = (current_task.request.headers or {}).get("sent_at", math.inf)
    waited = timedelta(seconds=max(0, time.time() - sent_at))
    resync_database(waited, is_in_hand=lambda pk: _bulkhead.has((enqueue.reconcile, str(pk))))


@shared_task(name="gpu.check_for_restore")
def check_for_restore() -> None:
    restores.check_for_restore()


@shared_task(name="gpu.mark_cluster")
@_calls_cluster_of(Cluster, enqueue.mark_cluster)
def mark_cluster(cluster_id: int) -> None:
    mark(cluster_id)


@shared_task(name="gpu.prune")
def prune() -> None:
    retention.prune()


@shared_task(name="gpu.close_months")
def close_months() -> None:
    statements.close_months()


@shared_task(name="gpu.sum_usage")
def sum_usage() -> None:
    usage_sums.sum_usage()


@shared_task(name="gpu.remove_upload_copies")
def remove_upload_copies() -> None:
    uploads.remove_unused_copies(UploadCopy.objects.all())


@shared_task(name="gpu.sync_log_store")
def sync_log_store() -> None:
    store.sync_log_store()


# The watcher enqueues the tasks below again for as long as they are needed.


@shared_task(name="gpu.reset_backoff", throws=(ClusterError,))
@_calls_cluster_of(Workload, enqueue.reset_backoff)
def reset_backoff(workload_id: str) -> None:
    backoff.reset_backoff(workload_id)


@shared_task(name="gpu.remove_orphans", throws=(ClusterError,))
@_calls_cluster_of(Project, enqueue.remove_orphans)
def remove_orphans(project_id: int) -> None:
    orphans.remove_orphans(project_id)


@shared_task(name="gpu.ask_queue", throws=(ClusterError,))
@_calls_cluster_of(Project, enqueue.ask_queue)
def ask_queue(project_id: int) -> None:
    kueue.ask_queue(project_id)

"""Celery tasks for workers and change signals for open pages, sent after the commit.

The database records what has to be done, and the periodic resync finds the work there. A lost
message only delays the work by a few seconds, so no failure here may fail an action.
"""

import logging
from collections.abc import Hashable
from datetime import datetime, timedelta
from functools import cache, partial
from uuid import UUID

import redis
from celery import Celery
from django.conf import settings
from django.db import transaction
from django.utils import timezone
from kombu.exceptions import KombuError
from structlog.contextvars import get_contextvars

from gpu.integrations.pubsub import publish

logger = logging.getLogger(__name__)

#: How long a worker has to handle a task before the resync enqueues the task again.
_RESYNC_DELAY = timedelta(seconds=2)


def next_due() -> datetime:
    """Return the `due_at` for a row whose task is being enqueued now."""
    return timezone.now() + _RESYNC_DELAY


def reconcile(workload_id: Hashable) -> None:
    _send_on_commit("gpu.reconcile", str(workload_id))


def reset_backoff(workload_id: UUID) -> None:
    _send_on_commit("gpu.reset_backoff", str(workload_id))


def serve_queue(project_id: int) -> None:
    _send_on_commit("gpu.serve_queue", project_id)


def sync_namespace(project_id: int) -> None:
    _send_on_commit("gpu.sync_namespace", project_id)


def sync_volume(volume_id: UUID) -> None:
    _send_on_commit("gpu.sync_volume", str(volume_id))


def expire_file_pod(volume_id: UUID) -> None:
    _send_on_commit("gpu.expire_file_pod", str(volume_id))


def review_product(product_id: int) -> None:
    _send_on_commit("gpu.review_product", product_id)


def review_calendars(cluster_id: int) -> None:
    _send_on_commit("gpu.review_calendars", cluster_id)


def ask_queue(project_id: int) -> None:
    _send_on_commit("gpu.ask_queue", project_id)


def remove_orphans(project_id: int) -> None:
    _send_on_commit("gpu.remove_orphans", project_id)


def collect_readings(cluster_id: int) -> None:
    _send_on_commit("gpu.collect_readings", cluster_id)


def mark_cluster(cluster_id: int) -> None:
    _send_on_commit("gpu.mark_cluster", cluster_id)


def deliver(lane: str) -> None:
    _send_on_commit("gpu.deliver", str(lane))


def user_changed(user_id: int) -> None:
    transaction.on_commit(partial(publish, f"user:{user_id}"))


def project_changed(project_id: int) -> None:
    transaction.on_commit(partial(publish, f"project:{project_id}"))


def workload_changed(project_id: int, workload_id: UUID) -> None:
    transaction.on_commit(partial(publish, f"project:{project_id} workload:{workload_id}"))


def cluster_changed(cluster_id: int) -> None:
    transaction.on_commit(partial(publish, f"cluster:{cluster_id}"))


def capacity_changed(cluster_id: int) -> None:
    """Signal what the watcher has seen. Most open pages follow that without being fetched again."""
    transaction.on_commit(partial(publish, f"capacity:{cluster_id}"))


def access_changed(user_id: int) -> None:
    transaction.on_commit(partial(publish, f"access:{user_id}"))


def _send_on_commit(name: str, argument: str | int) -> None:
    transaction.on_commit(partial(_send, name, argument))


def _send(name: str, argument: str | int) -> None:
    try:
        app = _celery(settings.REDIS_URL)
        with app.producer_or_acquire() as producer:
            # By default, Celery would block the caller for seconds while it retries the connection.
            producer.connection.ensure_connection(max_retries=0)
            headers = {"request_id": get_contextvars().get("request_id")}
            app.send_task(
                name, [argument], producer=producer, retry=False, expires=60, headers=headers
            )
    except (KombuError, redis.RedisError, OSError) as error:
        logger.warning("Could not send %s; the next resync will: %s", name, error)


@cache
def _celery(url: str) -> Celery:
    """Return a Celery app that only sends, with short timeouts.

    A worker can afford to wait for Redis, but an HTTP request cannot.
    """
    app = Celery(broker=url, set_as_current=False, fixups=[])
    app.conf.broker_transport_options = dict(settings.REDIS_TIMEOUTS)
    return app

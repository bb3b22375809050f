"""The periodic scan of the database for due work, so that a lost task message is only a delay."""

import logging
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from itertools import filterfalse
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import Model, QuerySet
from django.utils import timezone

from gpu.actions import enqueue
from gpu.actions.workloads.lifecycle import end_workload
from gpu.actions.workloads.notices import was_woken
from gpu.controllers.periodic import budgets, crashing, grants, memberships, queues, stops
from gpu.controllers.periodic.deliveries import enqueue_due_lanes
from gpu.controllers.periodic.products import products_to_review
from gpu.models import ClusterStatus, FilePod, MetricsStatus, NamespaceStatus, Volume, Workload
from gpu.models.catalog.clusters import STALE_AFTER
from gpu.models.workloads.querysets import WorkloadQuerySet
from gpu.rules.states import UNTIMED_WAITS, Kind, Reason, State, Status
from gpu.rules.text.durations import in_words

logger = logging.getLogger(__name__)

_BATCH = 500

T = TypeVar("T")


def resync(
    waited: timedelta = timedelta(), is_in_hand: Callable[[UUID], bool] = lambda _: False
) -> None:
    """Enqueue or do all work that is due.

    `waited` is how long this task itself sat in the Celery queue. A task that was sent in that time
    is still behind it in the queue, not lost. Sending such tasks again would grow a backlog.
    So would sending a workload that `is_in_hand`: this worker is reconciling it, or is about to.
    """
    now = timezone.now()
    _each(filterfalse(is_in_hand, _due(Workload, now - waited)), enqueue.reconcile)
    _each(_due(NamespaceStatus, now - waited, "sync_due_at"), enqueue.sync_namespace)
    _each(_due(Volume, now - waited), enqueue.sync_volume)
    _each(queues.projects_to_serve(), enqueue.serve_queue)
    _each(_due(FilePod, now - waited, "expires_at"), enqueue.expire_file_pod)
    _each(_due(ClusterStatus, now, "calendar_due_at"), enqueue.review_calendars)
    enqueue_due_lanes()
    _each(_due(MetricsStatus, now), enqueue.collect_readings)
    _each(_just_stale(now), enqueue.cluster_changed)
    _end_each(_in_full(_past_max_wait(now)), _max_wait_status)
    _each(_in_full(crashing.troubled_workloads()), crashing.plan_stop)
    _each(grants.grants_to_warn_of(now)[:_BATCH], grants.warn_of_end)
    _each(stops.stops_due(now), stops.process_due_stop)
    _each(products_to_review(now), enqueue.review_product)
    _each(budgets.projects_to_review(now), budgets.review)
    _each(memberships.memberships_to_review(now), memberships.review)
    _each(grants.projects_over_their_grants(), grants.enforce_grants)


def _due(model: type[Model], moment: datetime, field: str = "due_at") -> Iterable[Any]:
    """The ids of the rows that are due by `moment`, the longest overdue first."""
    rows = model._default_manager.filter(**{f"{field}__lte": moment}).order_by(field)
    return rows.values_list("pk", flat=True)[:_BATCH]


def _just_stale(now: datetime) -> QuerySet[ClusterStatus, int]:
    """Return the clusters whose status has just become stale, so that open pages can be told.

    A watcher that has died cannot tell them itself.
    """
    stale = ClusterStatus.objects.filter(observed_at__lte=now - STALE_AFTER)
    lately = stale.filter(observed_at__gte=now - STALE_AFTER - timedelta(seconds=5))
    return lately.values_list("pk", flat=True)


def _in_full(workloads: WorkloadQuerySet) -> Iterable[Workload]:
    """There are usually none, and the full query takes ten times as long as asking that."""
    return workloads.in_full() if workloads.exists() else []


def _past_max_wait(now: datetime) -> WorkloadQuerySet:
    waiting = Workload.objects.filter(state__in=[State.QUEUED, State.PENDING])
    counting = waiting.exclude(reason__in=UNTIMED_WAITS)
    return counting.filter(wait_until__lte=now)


def _each(items: Iterable[T], act: Callable[[T], object]) -> None:
    for item in items:
        try:
            act(item)
        except Exception:
            logger.exception("The resync failed for %r", item)


def _end_each(workloads: Iterable[Workload], ending: Callable[[Workload], Status]) -> None:
    # While the cluster's status is stale, a pending workload may well be running fine.
    known = (w for w in workloads if w.state == State.QUEUED or not w.project.is_stale)
    _each(known, lambda workload: end_workload(workload, ending(workload)))


def _max_wait_status(workload: Workload) -> Status:
    definition = workload.definition
    wanted, wait = "GPU" if definition.gpus else "machine", in_words(definition.max_wait or 0)
    message = f"It got no {wanted} within its longest wait of {wait}."
    if workload.kind == Kind.JOB:
        return Status(State.FAILED, Reason.DEADLINE_EXCEEDED, message, workload.detail)
    if was_woken(workload):
        return Status(State.STOPPED, Reason.SLEEPING, f"{message} The next call tries again.")
    message += " Start it to wait again."
    return Status(State.STOPPED, Reason.DEADLINE_EXCEEDED, message, workload.detail)

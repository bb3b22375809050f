"""The periodic look at the database that makes a lost message a delay and no more."""

import logging
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TypeVar

from django.db.models import F, Value
from django.utils import timezone

from gpu.actions import wakeups
from gpu.actions.lifecycle import end_workload
from gpu.control import budgets, grants, leases, readings
from gpu.control.contention import products_to_review
from gpu.control.deliveries import wake_lanes
from gpu.models import ClusterStatus, NamespaceStatus, Volume, Workload
from gpu.models.clusters import STALE_AFTER
from gpu.rules.diagnosis.containers import still_held
from gpu.rules.durations import in_words
from gpu.rules.states import WASTEFUL, Kind, Reason, State, Status

logger = logging.getLogger(__name__)

_BATCH = 500

T = TypeVar("T")


def sweep() -> None:
    now = timezone.now()
    due = Workload.objects.filter(due_at__lte=now).order_by("due_at")
    for workload_id in due.values_list("pk", flat=True)[:_BATCH]:
        wakeups.reconcile(workload_id)
    unsynced = NamespaceStatus.objects.filter(sync_due_at__lte=now).order_by("sync_due_at")
    for project_id in unsynced.values_list("pk", flat=True)[:_BATCH]:
        wakeups.sync_namespace(project_id)
    volumes = Volume.objects.filter(due_at__lte=now).order_by("due_at")
    for volume_id in volumes.values_list("pk", flat=True)[:_BATCH]:
        wakeups.sync_volume(volume_id)
    wake_lanes()
    _each(readings.clusters_due(now), wakeups.collect_readings)
    # A watcher that has died cannot tell the open pages that their picture is going stale.
    just_stale = (now - STALE_AFTER - timedelta(seconds=5), now - STALE_AFTER)
    for status in ClusterStatus.objects.filter(observed_at__range=just_stale):
        wakeups.cluster_changed(status.pk)

    waiting = Workload.objects.filter(state__in=[State.QUEUED, State.PENDING])
    _end_each(waiting.filter(wait_until__lte=now).in_full(), _gave_up)
    wasteful = waiting.filter(
        reason__in=WASTEFUL,
        run__troubled_since__lte=Value(now) - F("project__cluster__trouble_timeout"),
    )
    _end_each(wasteful.in_full(), _wasted)
    _each(grants.grants_to_warn_of(now)[:_BATCH], grants.warn_of_end)
    _each(leases.leases_due(now)[:_BATCH], leases.see_to_lease)
    _each(products_to_review(now), wakeups.review_product)
    _each(budgets.projects_to_review(now), budgets.review)
    _each(grants.projects_over_their_grants(), grants.enforce_grants)


def _each(items: Iterable[T], act: Callable[[T], object]) -> None:
    for item in items:
        try:
            act(item)
        except Exception:
            logger.exception("The sweep could not deal with %r", item)


def _end_each(workloads: Iterable[Workload], ending: Callable[[Workload], Status]) -> None:
    # While the picture is stale, one may well be running fine.
    known = (w for w in workloads if w.state == State.QUEUED or not w.project.is_stale)
    _each(known, lambda workload: end_workload(workload, ending(workload)))


def _gave_up(workload: Workload) -> Status:
    definition = workload.definition
    wanted, wait = "GPU" if definition.gpus else "machine", in_words(definition.max_wait or 0)
    message = f"It got no {wanted} within its longest wait of {wait}."
    if workload.kind == Kind.JOB:
        return Status(State.FAILED, Reason.DEADLINE_EXCEEDED, message, workload.detail)
    message += " Start it to wait again."
    return Status(State.STOPPED, Reason.DEADLINE_EXCEEDED, message, workload.detail)


def _wasted(workload: Workload) -> Status:
    cause = workload.message.partition(still_held(workload.definition))[0].strip()
    patience = in_words(int(workload.project.cluster.trouble_timeout.total_seconds()))
    advice = "" if workload.kind == Kind.VM else " Edit it, then start it again."
    freed = "GPU" if workload.definition.gpus else "quota"
    message = f"{cause} It was stopped after {patience} of this, to free its {freed}.{advice}"
    return Status(State.STOPPED, Reason(workload.reason), message, workload.detail)

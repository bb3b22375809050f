"""Reconciling one workload with its desired state. Safe to run at any time, any number of times."""

import logging
from dataclasses import replace
from datetime import timedelta
from uuid import UUID

from django.db.models import Q, QuerySet
from django.utils import timezone

from gpu.actions.workloads.transitions import transition
from gpu.controllers.locks import exclusive
from gpu.controllers.namespace.sync import NamespaceNotReady
from gpu.controllers.periodic.lending import must_wait_for_loans
from gpu.controllers.workload.endpoints import must_drain, sync_endpoints
from gpu.controllers.workload.gangs import is_backing_off
from gpu.controllers.workload.routes import close_route
from gpu.controllers.workload.submit import submit
from gpu.controllers.workload.sync import sync_run
from gpu.controllers.workload.teardown import tear_down
from gpu.kube.errors import ClusterError
from gpu.kube.runs import LiveRun
from gpu.models import Workload
from gpu.models.sql import one_or_none
from gpu.rules.states import HOLDING, Reason, State

logger = logging.getLogger(__name__)

_MIN_RETRY, _MAX_RETRY = timedelta(seconds=1), timedelta(seconds=10)
_HAS_OBJECTS = Q(state__in=HOLDING) | Q(disk=Workload.Disk.DOOMED)
_TAKING_BACK = (
    "Idle GPUs were lent out, and are being taken back for it or for an earlier launch. It goes on "
    "once the workloads that borrowed them have stopped."
)


def reconcile(workload_id: UUID | str) -> None:
    # If another worker holds the lock for longer than this, the resync retries the workload.
    with exclusive(f"workload {workload_id}", wait=0.5) as held:
        if not held:
            return
        while workload := one_or_none(_with_objects().filter(pk=workload_id)):
            # Some requests, such as the move of an endpoint, change only `due_at`.
            as_read = {"generation": workload.generation, "due_at": workload.due_at}
            delay = _step(workload)
            retry = timezone.now() + delay if delay else None
            unchanged = Workload.objects.filter(pk=workload_id, **as_read)
            if unchanged.update(due_at=retry):
                return
        # With nothing left on the cluster, a due time would have the resync send it for ever.
        done = Workload.objects.filter(~_HAS_OBJECTS, pk=workload_id).exclude(due_at=None)
        done.update(due_at=None)


def _with_objects() -> QuerySet[Workload]:
    return Workload.objects.in_full().filter(_HAS_OBJECTS)


def _step(workload: Workload) -> timedelta | None:
    """Submit, sync or tear down the run. Return how soon to try again, or None if it is done."""
    live = LiveRun(workload)
    try:
        if not workload.is_active:
            if must_drain(live):
                return _back_off(workload)
            close_route(live)
            return None if tear_down(live) else _back_off(workload)
        if live.run.activated_at:
            sync_run(live)
        elif is_backing_off(live):
            return _back_off(workload)
        elif must_wait_for_loans(workload):
            transition(workload, replace(workload.status, message=_TAKING_BACK))
            return _MIN_RETRY
        else:
            submit(live)
        return None if sync_endpoints(live) else _back_off(workload)
    except (ClusterError, NamespaceNotReady) as error:
        logger.info("%s %s has to wait: %s", workload.pk, workload, error)
        _report_delay(workload, error)
        return _back_off(workload)


def _report_delay(workload: Workload, error: Exception) -> None:
    ask = f"If this lasts, tell {workload.project.cluster.contact}."
    if workload.state == State.RELEASING:
        message = (
            "The cluster has not confirmed that it is gone, so it still counts against the "
            f"quota. The portal keeps trying. {ask}"
        )
    elif workload.reason == Reason.SUBMITTING:
        obstacle = (
            "The project's place on the cluster is not ready"
            if isinstance(error, NamespaceNotReady)
            else "The cluster has not taken it yet"
        )
        message = f"{obstacle}. The launch is safe, and the portal keeps trying. {ask}"
    else:
        return
    transition(workload, replace(workload.status, message=message, detail=str(error)))


def _back_off(workload: Workload) -> timedelta:
    return min(max((timezone.now() - workload.state_since) / 4, _MIN_RETRY), _MAX_RETRY)

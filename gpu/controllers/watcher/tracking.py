"""Updating one workload's state from the watcher's snapshot of its run."""

import math
import time
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

from gpu.actions import enqueue
from gpu.actions.serving.sleep import plan_sleep
from gpu.actions.workloads.lifecycle import end_workload
from gpu.actions.workloads.transitions import MAX_TEXT, storable, transition
from gpu.controllers.periodic.crashing import RECOVERED
from gpu.controllers.workload.leases import has_lease_begun, plan_time_limit, start_lease
from gpu.controllers.workload.runs import update_run
from gpu.models import Run, Workload
from gpu.rules.diagnosis import RunSnapshot, diagnose, gangs, job_outcome
from gpu.rules.diagnosis.node_faults import node_refusal_in
from gpu.rules.diagnosis.outcomes import failed_beside_sidecars, time_left
from gpu.rules.diagnosis.snapshots import Diagnosis
from gpu.rules.kube import activation
from gpu.rules.kube.objects import is_deleting
from gpu.rules.states import HOLDING, IN_CLUSTER_QUEUE, WASTEFUL, Kind, Reason, State
from gpu.rules.workloads.arrays import NOT_ADMITTED_BY_KUEUE
from gpu.rules.workloads.routes import RouteState

#: Seconds until a run is observed again.
SOON, NEVER = 1.0, math.inf

#: How long the watcher's cache may take to show an object that a worker has created.
_LAG = timedelta(seconds=1)

Key = TypeVar("Key")


class TaskDebouncer:
    """Enqueues a task, then drops repeats of the same task for `every` seconds."""

    def __init__(self) -> None:
        self._muted_until: dict[tuple[object, ...], float] = {}
        self._prune_at = 0.0

    def send(self, task: Callable[[Key], None], key: Key, *, every: float, about: str = "") -> None:
        now = time.monotonic()
        if now >= self._prune_at:
            self._muted_until = {k: until for k, until in self._muted_until.items() if until > now}
            self._prune_at = now + 60
        if self._muted_until.get((task, key, about), 0) <= now:
            self._muted_until[task, key, about] = now + every
            task(key)


def has_controller(workload: Workload, snapshot: RunSnapshot) -> bool:
    """Return True if the run's controller exists, and neither is being deleted nor is to be."""
    controller = snapshot.controller
    return workload.state != State.RELEASING and bool(controller and not is_deleting(controller))


def track(workload: Workload, run: Run, snapshot: RunSnapshot, reminders: TaskDebouncer) -> float:
    """Update the workload. Return the seconds until its next check, even if nothing changes."""

    def enqueue_reconcile(about: str, every: float = 1) -> float:
        """The cache can be stale, so a worker reads the API server before any irreversible step."""
        reminders.send(enqueue.reconcile, workload.pk, every=every, about=about)
        return SOON

    if workload.state == State.RELEASING:
        # Its `due_at` makes up for a lost task. Frequent repeats would add to a worker's backlog.
        return SOON if snapshot.objects else enqueue_reconcile(f"{run.pk} gone", every=10)

    controller = snapshot.controller
    drifted = controller is not None and activation.has_drifted(controller)
    is_unsent = workload.reason in (Reason.SUBMITTING, Reason.WAITING_FOR_WORKERS)
    if is_unsent and (controller is None or drifted):
        late = run.activated_at and snapshot.now - run.activated_at > _LAG
        return enqueue_reconcile("missing") if late else SOON
    if controller is None or is_deleting(controller):
        return enqueue_reconcile("missing")

    if refusal := node_refusal_in(snapshot):
        if refusal.is_due or refusal.is_last:
            return enqueue_reconcile("refused")
        transition(workload, refusal.waiting)
        return SOON
    is_job = workload.kind == Kind.JOB
    if is_job and job_outcome(snapshot):
        return enqueue_reconcile("outcome")
    # Both kinds of pod wait for a gate Secret. See `backends.common.run_once` and
    # `controllers.workload.root`.
    runs_once = is_job and controller["kind"] == "Deployment" and run.held_from
    as_root = run.definition.run_as_root and snapshot.pods
    unsealed = (runs_once or as_root) and not run.sealed_at
    if drifted or unsealed or failed_beside_sidecars(snapshot):
        enqueue_reconcile("sync")
    if gangs.is_overdue(snapshot) or gangs.may_start(snapshot):
        enqueue_reconcile("workers")

    diagnosis = diagnose(snapshot)
    if diagnosis.status.state not in HOLDING:
        end_workload(workload, diagnosis.status)
        return SOON
    is_recorded = _record(workload, run, snapshot, diagnosis)
    if unread := run.definition.source and not run.commit and workload.state == State.RUNNING:
        enqueue_reconcile("commit")
    if diagnosis.needs_backoff_reset:
        reminders.send(enqueue.reset_backoff, workload.pk, every=5)
    if diagnosis.status.reason in IN_CLUSTER_QUEUE and run.scheduling["local_queue"]:
        reminders.send(enqueue.ask_queue, workload.project_id, every=5)
    next_route_check = _track_route(workload, run, snapshot, reminders)
    is_settled = is_recorded and workload.state == State.RUNNING and not diagnosis.needs_recheck
    if not is_settled or drifted or unsealed or unread:
        return SOON
    return time_left(snapshot) if is_job else next_route_check


def _track_route(
    workload: Workload, run: Run, snapshot: RunSnapshot, reminders: TaskDebouncer
) -> float:
    """The watcher does not watch routes, so it has a worker check each one periodically."""
    settings = workload.project.cluster.route_settings_for(snapshot.definition)
    if not (run.route or (settings and workload.state == State.RUNNING)):
        return NEVER
    route = run.route_under(settings)
    if route and route.state == RouteState.WITHDRAWN:
        return NEVER
    pause = route.seconds_between_checks(snapshot.now) if route else SOON
    about = f"route {route.since}" if route else "route"
    # The next observation comes slightly before the pause ends, and must not be dropped as a
    # repeat.
    reminders.send(enqueue.reconcile, workload.pk, every=pause / 2, about=about)
    return pause


def _record(workload: Workload, run: Run, snapshot: RunSnapshot, diagnosis: Diagnosis) -> bool:
    """Return False if the workload's row has changed since it was read."""
    status = diagnosis.status
    if status.reason in WASTEFUL:
        update_run(run, trouble_cause=storable(diagnosis.cause or status.message)[:MAX_TEXT])
        since_trouble = snapshot.now - run.troubled_at if run.troubled_at else RECOVERED
        if since_trouble >= RECOVERED:
            update_run(run, troubled_since=snapshot.now, troubled_at=snapshot.now)
        elif since_trouble > RECOVERED / 10:
            update_run(run, troubled_at=snapshot.now)
    if run.lease and has_lease_begun(status, snapshot):
        start_lease(workload, snapshot.now)
    if snapshot.definition.sleep_after and status.state == State.RUNNING:
        plan_sleep(workload)
    if workload.kind == Kind.JOB:
        plan_time_limit(workload, snapshot)
    cleared = ["wait_until"] if run.held_from else []
    cleared += [] if status.reason in IN_CLUSTER_QUEUE else ["kueue_position"]
    left_kueue = (
        workload.reason in NOT_ADMITTED_BY_KUEUE and status.reason not in NOT_ADMITTED_BY_KUEUE
    )
    is_recorded = transition(workload, status, **dict.fromkeys(cleared))
    if left_kueue and workload.array_id and run.scheduling.get("local_queue"):
        # The array's next member has been waiting for this.
        enqueue.serve_queue(workload.project_id)
    return is_recorded

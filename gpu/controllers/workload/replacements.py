"""Replacing a run with a new one of the same launch, as when a node has refused its pod."""

from dataclasses import asdict
from datetime import timedelta

from gpu.actions.scheduling.queues import put_first
from gpu.actions.workloads.eligibility import end_of_wait
from gpu.actions.workloads.lifecycle import end_workload
from gpu.actions.workloads.transitions import transition
from gpu.controllers.workload.runs import note_pods, update_run
from gpu.kube.runs import LiveRun
from gpu.models import Run, Workload
from gpu.rules.catalog.products import Replacement
from gpu.rules.diagnosis import RunSnapshot
from gpu.rules.diagnosis.node_faults import NodeRefusal
from gpu.rules.states import Reason, State, Status

_INSTANT = timedelta(microseconds=1)
_ARCHIVED = Status(
    State.STOPPED,
    Reason.PROJECT_ARCHIVED,
    "Its project was archived while it was being placed again. It holds no GPU.",
)


def replace_run(live: LiveRun, snapshot: RunSnapshot, refusal: NodeRefusal) -> None:
    workload, run = live.workload, live.run
    note_pods(run, snapshot)
    if refusal.is_last:
        end_workload(workload, refusal.given_up(snapshot))
    elif refusal.is_due:
        refused_by = [*run.replacement.refused_by, refusal.node]
        carried = Replacement(
            refused_by, _has_other_nodes(workload, refused_by), refusal.attempts, run.runtimes
        )
        start_over(live, carried, refusal.placed_again)


def start_over(live: LiveRun, carried: Replacement, queued: Status) -> None:
    """End the run. Once its objects are gone, `requeue` puts the workload first in the queue."""
    # Ending the run raises the generation by one.
    update_run(live.run, successor=_successor(carried, live.workload.generation + 1))
    end_workload(live.workload, queued)


def _successor(carried: Replacement, generation: int) -> dict[str, object]:
    """Return a value for `Run.successor`. A later stop or start invalidates it."""
    return {"generation": generation, **asdict(carried)}


def _has_other_nodes(workload: Workload, refused_by: list[str]) -> bool:
    product, definition = workload.product, workload.definition
    # Karpenter starts no node for a pod that is required to avoid others by name.
    if product.on_demand or (capacity := product.capacity) is None:
        return False
    totals = zip(capacity.nodes, capacity.totals, strict=False)
    room = sum(total // max(definition.gpus, 1) for node, total in totals if node not in refused_by)
    return room >= definition.workers


def requeue(workload: Workload) -> None:
    """Move a workload whose run was replaced to the front of its project's queue.

    Call this in the transaction that ends the run, before the queue is served. The workload goes
    through admission like any other, so whatever has changed meanwhile applies to it.
    """
    if workload.state != State.QUEUED:
        return
    if workload.project.archived_at:
        transition(workload, _ARCHIVED)
        return
    if workload.reason != Reason.PREEMPTED:
        put_first(workload)
        return
    transition(workload, workload.status, wait_until=end_of_wait(workload))
    # It gets all its retries and its whole time limit again, so it inherits only the log.
    successor = _successor(Replacement(), workload.generation)
    Run.objects.filter(pk=workload.present_run.pk).update(successor=successor)
    # It takes its turn among the members like any other, but before its owner's later launches.
    first = workload.project.workloads.in_queue().earliest("state_since")
    since = min(workload.present_run.admitted_at, first.state_since - _INSTANT)
    Workload.objects.filter(pk=workload.pk).update(state_since=since)

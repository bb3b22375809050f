"""Nothing runs twice: not side by side, and not after its end."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations, pairwise

from tests.chaos.checks.strays import strays
from tests.chaos.history import FINISHED, NEVER, History, ObjectRecord, Run, Workload

_CONTROLLERS = ("Deployment", "Job", "VirtualMachine")


def doubled(history: History) -> Iterator[tuple[str, str]]:
    for name, count in Counter(workload.name for workload in history.workloads).items():
        if count > 1:
            yield name, f"became {count} workloads under one Idempotency-Key"
        elif not any(call.accepted for call in history.calls_to(name, "launch")):
            yield name, "was refused, and exists"

    ignored = strays(history)
    runs = {run.id for workload in history.workloads for run in workload.runs}
    for name, order in history.orders.items():
        controllers = history.things_of(name, *_CONTROLLERS)
        switched_on = Counter(each.run for each in controllers if each.switched_on != NEVER)
        for run, count in switched_on.items():
            if count > (run in runs):
                yield name, f"had {count} controllers switched on for run {run[:8]}"
        pods = history.things_of(name, "Pod")
        pods = [pod for pod in pods if pod.switched_on != NEVER and pod.uid not in ignored]
        for one, other in combinations(pods, 2):
            if one.run == other.run and one.rank != other.rank:
                continue
            if max(one.switched_on, other.switched_on) < min(one.over, other.over):
                # Kubernetes replaces an evicted or deleted pod without waiting for it to end.
                is_replaced = one.may_have_shown("evicted", other.came.latest) or (
                    history.calls_to(name, "delete pod")
                    and one.may_have_shown("removed", other.came.latest)
                )
                if order.kind == "job" or not is_replaced:
                    yield name, f"ran in {one} and {other} at once"
            elif order.kind == "job" and one.run == other.run and not _was_preempted(one, history):
                yield name, f"ran its command in {one} and again in {other}"


def _was_preempted(pod: ObjectRecord, history: History) -> bool:
    """Kueue runs a job again from its beginning."""
    calls = (call for call in history.calls_to(pod.name, "preempt") if call.may_have_acted)
    return any(pod.came.earliest < call.answered and call.sent < pod.went.latest for call in calls)


def revived(history: History) -> Iterator[tuple[str, str]]:
    ignored = strays(history)
    for workload in history.workloads:
        name = workload.name
        starts = [call for call in history.calls_to(name, "start") if call.may_have_acted]
        for last, run in pairwise(workload.runs):
            is_started = any(
                c.sent < run.admitted_at and c.answered > last.ended_at for c in starts
            )
            if not (is_started or _was_requeued(workload, last, run)):
                yield name, f"got run {run.id[:8]}, which nobody started"

        if (end := workload.end) is None:
            continue
        later = [entry.state for entry in workload.timeline if entry.at > end.at]
        sightings = history.where("sightings", name=name)
        told = min((s.answered for s in sightings if s.state in FINISHED), default=NEVER.latest)
        later += [each.state for each in sightings if each.asked > told]
        for state in sorted(set(later) - {end.state}):
            yield name, f"was {end.state}, and then {state}"
        for thing in history.things_of(name, *_CONTROLLERS, "Pod"):
            if end.at < thing.switched_on.earliest < NEVER.earliest and thing.uid not in ignored:
                yield name, f"was {end.state}, and then {thing} started"


def _was_requeued(workload: Workload, last: Run, run: Run) -> bool:
    """Return True if it did nothing but wait between the runs. `unexplained` checks why."""
    between = (e for e in workload.timeline if last.ended_at <= e.at <= run.admitted_at)
    return {entry.state for entry in between} == {"queued"}

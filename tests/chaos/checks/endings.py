"""Each ending has a reason, and the reason is what happened."""

from collections.abc import Iterator

from tests.chaos.checks.stops import is_scheduled_ending
from tests.chaos.history import FINISHED, NEVER, Entry, History, Workload


def untrue(history: History) -> Iterator[tuple[str, str]]:
    for workload in history.workloads:
        for entry in workload.timeline:
            is_ending = entry.state in FINISHED or entry.state == "stopped"
            if not entry.reason or (is_ending and not _has_cause(entry, workload, history)):
                yield workload.name, f"was {entry.state} ({entry.reason}) without cause"
            # An outage of the API server silences the nodes for a while, but no fault loses one.
            if entry.reason == "node_unreachable":
                yield workload.name, f"was {entry.state} ({entry.reason}), and no node was lost"
    for name, state in history.volumes.items():
        claims = history.where("lasting", kind="PersistentVolumeClaim", name=name)
        if state == "ready" and claims and all(claim.went != NEVER for claim in claims):
            yield name, "is shown as ready, and has no claim"


def _has_cause(entry: Entry, workload: Workload, history: History) -> bool:
    name, order = workload.name, history.orders[workload.name]
    run = next((run for run in reversed(workload.runs) if run.admitted_at < entry.at), None)

    def was_asked(verb: str, since: float = 0) -> bool:
        calls = (call for call in history.calls_to(name, verb) if call.may_have_acted)
        return any(since < call.answered and call.sent < entry.at for call in calls)

    def lost_namespace(since: float) -> bool:
        project = history.projects.get(order.project)
        return bool(project and history.was_being_deleted(project.namespace, since, entry.at))

    match entry.state, entry.reason:
        case "stopped", "requested":
            return was_asked("stop")
        case "released", "requested":
            return was_asked("release")
        case "released", "removed_outside" if run:
            return was_asked("delete") or lost_namespace(run.admitted_at)
        case "stopped", "removed_outside" if run:
            return was_asked("delete Secret", run.admitted_at) or lost_namespace(run.admitted_at)
        case "stopped", "volume_missing":
            return bool(order.volume or order.kind in ("notebook", "vm")) and lost_namespace(0)
        case "failed", "interrupted" if run:
            pods = history.where("things", kind="Pod", run=run.id)
            is_evicted = any(pod.may_have_shown("evicted", entry.at) for pod in pods)
            return is_evicted or lost_namespace(run.admitted_at)
        case "stopped", "grant_ended" if run:
            limits = history.limits(order, run.admitted_at, entry.at)
            return limits != sorted(limits)
        case ("succeeded", "completed") | ("failed", "exited_with_error") if run:
            codes = [pod.exit_code for pod in history.things_of(name, "Pod") if pod.run == run.id]
            is_success = entry.state == "succeeded"
            code = workload.exit_code
            return code == order.exit_code and code in codes and is_success == (code == 0)
    # None of the faults is a reason for a workload to be refused.
    return is_scheduled_ending(entry, workload, history)

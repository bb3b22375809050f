"""Each ending has a reason, and the reason is what happened."""

from collections.abc import Iterator

from tests.chaos.checks.stops import is_scheduled_ending
from tests.chaos.history import FINISHED, Entry, History, Workload


def untrue(history: History) -> Iterator[tuple[str, str]]:
    for workload in history.workloads:
        for entry in workload.timeline:
            is_ending = entry.state in FINISHED or entry.state == "stopped"
            if not entry.reason or (is_ending and not _has_cause(entry, workload, history)):
                yield workload.name, f"was {entry.state} ({entry.reason}) without cause"


def _has_cause(entry: Entry, workload: Workload, history: History) -> bool:
    name, order = workload.name, history.orders[workload.name]
    run = next((run for run in reversed(workload.runs) if run.admitted_at < entry.at), None)

    def was_asked(verb: str) -> bool:
        return any(c.may_have_acted and c.sent < entry.at for c in history.calls_to(name, verb))

    match entry.state, entry.reason:
        case "stopped", "requested":
            return was_asked("stop")
        case "released", "requested":
            return was_asked("release")
        case "released", "removed_outside":
            return was_asked("delete")
        case "stopped", "grant_ended" if run:
            limits = history.limits(order, run.admitted_at, entry.at)
            return limits != sorted(limits)
        case ("succeeded", "completed") | ("failed", "exited_with_error") if run:
            codes = [pod.exit_code for pod in history.things_of(name, "Pod") if pod.run == run.id]
            is_success = entry.state == "succeeded"
            code = workload.exit_code
            return code == order.exit_code and code in codes and is_success == (code == 0)
    # None of the faults is a reason for a workload to be refused or interrupted.
    return is_scheduled_ending(entry, workload, history)

"""Waiting always has a reason, which is true of the workload or of its present run's objects."""

from collections.abc import Iterator
from itertools import pairwise

from tests.chaos.history import DECIDING, Entry, History, LaunchOrder, Period, Run

#: What one of the run's pods has to have shown, for each of these reasons.
_SIGNS = {
    "waiting_for_gpu": "unschedulable",
    "insufficient_resources": "unschedulable",
    "no_matching_node": "unschedulable",
    "image_pull_failed": "unpullable",
    "crashing": "exited",
    "evicted": "removed",
    "node_unreachable": "node lost",
}


def unexplained(history: History) -> Iterator[tuple[str, str]]:
    for workload in history.workloads:
        order = history.orders[workload.name]
        for before, entry in pairwise([Entry(0, "", ""), *workload.timeline]):
            run = workload.run_at(entry.at)
            if entry.state == "queued":
                # A run that goes back to the queue has the reason for which it was ended.
                since = run.admitted_at if run and before.state == "releasing" else entry.at
                is_true = _may_queue(order, entry, since, history)
            elif entry.state == "pending":
                is_present = run is not None and entry.at <= run.ended_at
                is_true = is_present and _may_be_pending(order, entry, run, history)
            else:
                continue
            if entry.message == "":
                yield order.name, f"was {entry.state} ({entry.reason}) with no message"
            elif not is_true:
                yield order.name, f"was {entry.state} ({entry.reason}), which was not so"


def _may_queue(order: LaunchOrder, entry: Entry, since: float, history: History) -> bool:
    def is_ahead(periods: list[Period]) -> bool:
        return any(p.sent <= entry.at and since <= p.over.latest + DECIDING for p in periods)

    match entry.reason:
        case "waiting_for_entitlement":
            return not order.preemptible
        case "waiting_for_idle_gpu":
            return order.preemptible
        case "preempted":
            return order.preemptible and since < entry.at
        case "waiting_in_array":
            return bool(order.array)
        case "waiting_for_dependency":
            needed, other = history.ends_of(*order.after), history.ends_of(*order.after_any)
            # A launch whose prerequisite has failed is accepted first, and then fails.
            has_failed = any(end.state != "succeeded" for end in needed)
            return has_failed or any(end.at >= entry.at for end in needed + other)
        case "waiting_for_volume":
            return bool(order.volume)
        case "waiting_for_workers":
            return order.workers > 1
        case "waiting_for_maintenance":
            return is_ahead(history.where("windows", product=order.product))
        case "reserved_for_booking":
            return is_ahead(history.where("bookings", product=order.product))
        case "waiting_for_booking":
            return is_ahead(history.where("bookings", project=order.project, product=order.product))
    return False


def _may_be_pending(order: LaunchOrder, entry: Entry, run: Run, history: History) -> bool:
    def has_shown(kind: str, sign: str) -> bool:
        own = history.where("things", kind=kind, run=run.id)
        return any(each.may_have_shown(sign, entry.at) for each in own)

    match entry.reason:
        case "submitting" | "starting":
            return True
        case "blocked_by_quota":
            return any(t.came.earliest < entry.at for t in history.where("things", run=run.id))
        case "waiting_in_queue":
            return history.role_of(order) == "kueue"
        case "preempted":
            calls = history.calls_to(order.name, "preempt")
            return any(run.admitted_at < call.answered and call.sent < entry.at for call in calls)
        case "waiting_for_workers":
            return order.workers > 1
        case "waiting_for_volume" | "volume_missing":
            return bool(order.volume) or order.kind == "notebook"
        case "secret_missing":
            return has_shown("Secret", "removed")
    return entry.reason in _SIGNS and has_shown("Pod", _SIGNS[entry.reason])

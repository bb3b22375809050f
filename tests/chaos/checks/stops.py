"""A stop that the portal decides on has a cause, and its owner is warned of it."""

from collections.abc import Iterator

from tests.chaos.history import Entry, History, Workload
from tests.chaos.plan import GRACE

#: The reasons with which the portal takes GPUs away by its own decision.
_DECIDED = {
    *("grant_ended", "preempted", "booking_ended", "reserved_for_booking"),
    *("maintenance", "waiting_for_maintenance"),
}


def unannounced(history: History) -> Iterator[tuple[str, str]]:
    for workload in history.workloads:
        order, seen = history.orders[workload.name], set()
        for entry in workload.timeline:
            run = workload.run_at(entry.at)
            if entry.state != "releasing" or run is None or run.id in seen:
                continue
            seen.add(run.id)
            pods = history.where("things", kind="Pod", run=run.id)
            # A run that has not started loses nothing.
            if entry.reason not in _DECIDED or all(p.switched_on.latest > entry.at for p in pods):
                continue
            # An array has one warning a day for all its members.
            names = history.members(order.array or order.name)
            since = 0 if order.array else run.admitted_at
            by = entry.at - _shortest_notice(entry)
            notices = (each for name in names for each in history.where("notices", name=name))
            if not any(each.user == order.user and since <= each.at <= by for each in notices):
                yield order.name, f"was stopped ({entry.reason}) with no warning in time"


def _shortest_notice(entry: Entry) -> float:
    """A notice is saved a moment after the grace period has begun."""
    return GRACE / 2 if entry.reason == "grant_ended" else 0


def is_scheduled_ending(entry: Entry, workload: Workload, history: History) -> bool:
    """Return True if a dependency, a booking or maintenance accounts for this ending."""
    order, run = history.orders[workload.name], workload.run_at(entry.at)
    since = run.admitted_at if run else entry.at
    match entry.state, entry.reason:
        case "failed", "dependency_failed":
            ends = history.ends_of(*order.after)
            return any(end.state != "succeeded" and end.at <= entry.at for end in ends)
        case "stopped", "maintenance":
            windows = history.where("windows", product=order.product)
            return any(each.may_cover(since, entry.at) for each in windows)
        case "stopped", "reserved_for_booking":
            bookings = history.where("bookings", product=order.product)
            return any(each.may_cover(since, entry.at) for each in bookings)
        case "stopped", "booking_ended":
            used = history.bookings_for(order, since, since) if run else []
            used += [each for each in history.bookings if each.id == order.booking]
            return any(each.over.earliest <= entry.at for each in used)
    return False

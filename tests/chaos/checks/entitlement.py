"""Nothing is admitted over entitlement, or before its turn, by the terms as people set them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from tests.chaos.checks.strays import strays
from tests.chaos.history import History, LaunchOrder, ObjectRecord, Run

T = TypeVar("T")


class _Admission(NamedTuple):
    order: LaunchOrder
    run: Run


def overadmitted(history: History) -> Iterator[tuple[str, str]]:
    yield from _by_admissions(history)
    yield from _by_pods(history)


def overallocated(history: History) -> Iterator[tuple[str, str]]:
    """Only a manager changes the labs' grants of an allocated product."""
    labs = [slug for slug, project in history.projects.items() if project.role == "lab"]
    for change in history.grants:
        if change.project in labs and (allocated := history.allocations.get(change.product)):
            others = (LaunchOrder("", lab, change.product) for lab in labs if lab != change.project)
            limits = (history.limits(other, change.sent, change.answered) for other in others)
            if (granted := change.count + sum(min(n, default=0) for n in limits)) > allocated:
                yield change.project, f"was granted {change.product}, to make {granted}/{allocated}"


def premature(history: History) -> Iterator[tuple[str, str]]:
    bookings = {booking.id: booking for booking in history.bookings}
    for workload in (each for each in history.workloads if each.runs):
        order, first = history.orders[workload.name], workload.runs[0].admitted_at
        if any(end.at > first for end in history.ends_of(*order.after, *order.after_any)):
            yield order.name, "was admitted before what it comes after had finished"
        elif any(end.state != "succeeded" for end in history.ends_of(*order.after)):
            yield order.name, "was admitted although what it needs did not succeed"
        # A start after its booking was cancelled uses the grants.
        in_booking = order.booking and not history.calls_to(order.name, "start")
        if in_booking and first < bookings[order.booking].starts_at:
            yield order.name, "was admitted before its booking"
    for array, admissions in _admissions(history, lambda order: order.array).items():
        for (order, _), together in _with_others(admissions) if array else ():
            if 0 < order.max_parallel < len(together):
                yield order.name, f"made {len(together)} members at once, of {order.max_parallel}"


def _by_admissions(history: History) -> Iterator[tuple[str, str]]:
    """A grant may shrink below what is in use, so check the moment of each admission.

    A launch may use a booking without naming it, and no answer says which runs did. So during a
    booking, what has been admitted since its start is checked against it and the grant together.
    """
    lines = _admissions(history, lambda order: (order.preemptible, order.project, order.product))
    for admissions in (each for (is_lent, *_), each in lines.items() if not is_lent):
        for (order, run), together in _with_others(admissions):
            now = run.admitted_at
            if offered := history.bookings_for(order, now, now):
                since = min(booking.starts_at for booking in offered)
                counted = [each for each in together if each.run.admitted_at >= since]
            else:
                since = now
                counted = [each for each in together if not _may_be_booked(*each, history)]
            booked = sum(each.count for each in history.bookings_for(order, since, now))
            limit = max(history.limits(order, since, now), default=0) + booked
            if (held := sum(each.order.all_units for each in counted)) > limit:
                yield order.name, f"was admitted to make {held} of {limit}"


def _by_pods(history: History) -> Iterator[tuple[str, str]]:
    """Check the same from the cluster's pods, without relying on the portal's records.

    Among pods that exist together, the last admission came after all of them had been launched.
    """
    ignored = strays(history)
    launched = {c.name: c.sent for c in reversed(history.calls) if c.verb == "launch"}
    runs = {run.id: run for workload in history.workloads for run in workload.runs}
    lines: dict[tuple[str, str], list[ObjectRecord]] = defaultdict(list)
    for pod in history.where("things", kind="Pod"):
        order = history.orders.get(pod.name)
        if order is None or order.preemptible or pod.uid in ignored:
            continue
        if not (pod.run in runs and _may_be_booked(order, runs[pod.run], history)):
            lines[order.project, order.product].append(pod)
    for pods in lines.values():
        for pod, others in _overlaps(pods, lambda pod: (pod.came, pod.over)):
            # A pod and its replacement count once.
            together = {(each.name, each.rank): each.units for each in others}
            since = max(launched[name] for name, _ in together)
            limits = history.limits(history.orders[pod.name], since, pod.came.latest)
            if (held := sum(together.values())) > (limit := max(limits, default=0)):
                yield pod.name, f"got {pod} to make {held} of {limit}"


def _may_be_booked(order: LaunchOrder, run: Run, history: History) -> bool:
    return bool(history.bookings_for(order, run.admitted_at, run.admitted_at))


def _admissions(history: History, key: Callable[[LaunchOrder], Any]) -> dict[Any, list[_Admission]]:
    groups = defaultdict(list)
    for workload in history.workloads:
        order = history.orders[workload.name]
        groups[key(order)] += [_Admission(order, run) for run in workload.runs]
    return groups


def _with_others(admissions: list[_Admission]) -> Iterator[tuple[_Admission, list[_Admission]]]:
    return _overlaps(admissions, lambda each: (each.run.admitted_at, each.run.ended_at))


def _overlaps(
    items: Iterable[T], span: Callable[[T], tuple[Any, Any]]
) -> Iterator[tuple[T, list[T]]]:
    """Yield each item with all that have begun and not ended when it begins, itself included."""
    present: list[T] = []
    for item in sorted(items, key=span):
        present = [*(each for each in present if span(item)[0] < span(each)[1]), item]
        yield item, present

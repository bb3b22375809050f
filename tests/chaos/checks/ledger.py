"""The ledger has one interval for each pod that had a node, as docs/using/usage.md says."""

import math
from collections import Counter
from collections.abc import Iterator

from tests.chaos.checks.strays import strays
from tests.chaos.history import History, Interval, ObjectRecord
from tests.chaos.plan import SLICE

#: The cluster writes whole seconds.
ROUNDING = 1
#: An end that the portal knows to within this is not marked as an estimate.
CLOSE_ENOUGH = 2
#: The longest wait for the portal that a job on a shared slice is still charged for.
PROMPT = 5
#: An estimated end may be this long before the outage began. The portal proves that a pod exists
#: only every few seconds or, in external mode and after an upgrade, about once a minute.
LAST_PROOF, LAST_RARE_PROOF = 20, 80

Range = tuple[float, float]


def misbooked(history: History) -> Iterator[tuple[str, str]]:
    pods = {t.uid: t for t in history.things if t.placed_at < math.inf and t.name in history.orders}
    booked = Counter(line.pod for line in history.ledger)
    for line in history.ledger:
        if (pod := pods.get(line.pod)) is None:
            yield line.project, f"was charged for pod {line.pod[:8]}, which never had a node"
        elif booked[line.pod] > 1:
            yield pod.name, f"was charged {booked[line.pod]} times for {pod}"
        elif complaint := _fault_in(line, pod, history):
            yield pod.name, f"has an interval for {pod} that {complaint}"
    for uid in pods.keys() - booked.keys() - strays(history):
        if not _may_be_missing(pods[uid], history):
            yield pods[uid].name, f"was not charged for {pods[uid]}"


def _fault_in(line: Interval, pod: ObjectRecord, history: History) -> str:
    order = history.orders[pod.name]
    if (line.project, line.product, line.units) != (order.project, order.product, pod.units):
        return f"is for {line.units} of {line.product} in {line.project}"
    if line.end == math.inf:
        return "is still open"
    if line.end == line.start and _never_started_on_a_slice(pod, history):
        return ""
    starts, ends = _starts(pod, history), _ends(pod, history)
    if pod.lost_at < math.inf:
        # Kubernetes takes every node for lost after its API server was frozen.
        ends.append((pod.lost_at, pod.lost_at))
    if line.estimated:
        ends = [_estimated_ends(min(first for first, _ in ends), pod, history)]
    for verb, booked, ranges in (("starts", line.start, starts), ("ends", line.end, ends)):
        is_empty = verb == "ends" and line.end == line.start >= min(first for first, _ in ends)
        if not is_empty and not any(first <= booked <= last for first, last in ranges):
            allowed = " or ".join(
                f"{first - pod.placed_at:.1f} to {last - pod.placed_at:.1f}"
                for first, last in ranges
            )
            return f"{verb} {booked - pod.placed_at:.1f} s after its placing, and not {allowed}"
    return ""


def _starts(pod: ObjectRecord, history: History) -> list[Range]:
    placed = (pod.placed_at, pod.placed_at)
    if complete := _all_workers_placed(pod, history):
        return [(max(at, pod.placed_at),) * 2 for at in complete]
    if not _waits_on_the_portal(pod, history):
        return [placed]
    # The portal lets it start by making a Secret, and notes the time just afterwards.
    gates = [t.came.earliest for t in history.where("things", kind="Secret", run=pod.run)]
    first, last = (
        min(gates, default=math.inf) - ROUNDING,
        min(pod.started_at + ROUNDING, pod.went.latest),
    )
    # Both, where the wait is not known well enough to tell.
    was_short, was_long = first - pod.placed_at <= PROMPT, last - pod.placed_at > PROMPT
    return [placed] * was_short + [(first, last)] * was_long


def _ends(pod: ObjectRecord, history: History) -> list[Range]:
    """Deletion takes a while, and only the node knows when in that time the GPU was freed."""
    removed = (min(pod.deleted_at, pod.over.earliest) - CLOSE_ENOUGH, pod.went.latest + ROUNDING)
    if pod.exit_code is None:
        return [removed]
    exited = (pod.exited_at, pod.exited_at)
    if not _waits_on_the_portal(pod, history):
        return [exited, removed] if pod.deleted_at <= pod.over.latest else [exited]
    # A portal that cannot see the removal yet takes the wait for a long one.
    return [exited, removed] if pod.deleted_at - pod.exited_at <= PROMPT else [exited]


def _estimated_ends(earliest_end: float, pod: ObjectRecord, history: History) -> Range:
    """An estimate is never later than the pod's end, by any margin."""
    is_rare = history.was_upgraded or history.role_of(history.orders[pod.name]) == "external"
    first = _blind_since(earliest_end, history) - (LAST_RARE_PROOF if is_rare else LAST_PROOF)
    if _waits_on_the_portal(pod, history):
        return first, min(pod.over.latest, pod.exited_at + PROMPT + ROUNDING)
    return first, pod.over.latest


def _all_workers_placed(pod: ObjectRecord, history: History) -> list[float]:
    """When the last worker of the pod's run got a node, if the portal starts them together.

    Kubernetes can give a worker a second pod, whose placing may then be taken for that moment.
    """
    order = history.orders[pod.name]
    if order.workers == 1 or history.role_of(order) == "kueue":
        return []
    pods = [each for each in history.things_of(pod.name, "Pod") if each.run == pod.run]
    complete = max(
        min((each.placed_at for each in pods if each.rank == rank), default=math.inf)
        for rank in range(order.workers)
    )
    return [complete, *(each.placed_at for each in pods if complete < each.placed_at < math.inf)]


def _may_be_missing(pod: ObjectRecord, history: History) -> bool:
    if math.inf in _all_workers_placed(pod, history):
        return True
    if _never_started_on_a_slice(pod, history):
        return True
    end = min(pod.deleted_at, pod.exited_at, pod.over.earliest)
    return _blind_since(end, history) <= pod.placed_at + ROUNDING + CLOSE_ENOUGH


def _never_started_on_a_slice(pod: ObjectRecord, history: History) -> bool:
    return _waits_on_the_portal(pod, history) and pod.started_at == math.inf


def _waits_on_the_portal(pod: ObjectRecord, history: History) -> bool:
    order = history.orders[pod.name]
    return (order.kind, order.product) == ("job", SLICE)


def _blind_since(moment: float, history: History) -> float:
    """The start of the outages that reach this moment without a break, or the moment itself."""
    for began, ended in sorted(history.outages, reverse=True):
        if began - ROUNDING - CLOSE_ENOUGH <= moment <= ended:
            moment = min(moment, began)
    return moment

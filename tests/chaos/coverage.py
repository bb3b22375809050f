"""How often each feature really came into play. A run that misses one has shown too little."""

from collections import Counter
from collections.abc import Callable

from tests.chaos.history import NEVER, History, LaunchOrder
from tests.chaos.plan import CLAIMED, SLICE, WHOLE

#: A pod of such a workload has to have run.
_RAN: dict[str, Callable[[LaunchOrder, str], object]] = {
    "services": lambda order, _: order.kind == "service",
    "jobs": lambda order, _: order.kind == "job",
    "notebooks": lambda order, _: order.kind == "notebook",
    "virtual machines": lambda order, _: order.kind == "vm",
    "on a shared slice": lambda order, _: order.product == SLICE,
    "on whole GPUs": lambda order, _: order.product == WHOLE,
    "on a DRA card": lambda order, _: order.product == CLAIMED,
    "with several workers": lambda order, role: order.workers > 1 and role != "kueue",
    "through Kueue": lambda _, role: role == "kueue",
    "in external mode": lambda _, role: role == "external",
    "in a class": lambda _, role: role == "class",
    "in an array": lambda order, _: order.array,
    "after another": lambda order, _: order.after or order.after_any,
    "with a volume": lambda order, _: order.volume,
    "with an upload": lambda order, _: order.upload,
    "with a secret": lambda order, _: order.secret,
    "on lent GPUs": lambda order, _: order.preemptible,
    "in a booking": lambda order, _: order.booking,
}
#: A workload has to have had each of these.
_STATUSES = [
    *(("queued", f"waiting_{why}") for why in ("for_entitlement", "for_dependency")),
    *(("queued", "preempted"), ("pending", "crashing"), ("pending", "image_pull_failed")),
    *(("stopped", why) for why in ("grant_ended", "booking_ended", "maintenance")),
]
#: An operation of a kind that starts so has to have had this outcome.
_OUTCOMES = [
    *(("launch", "quota_exceeded"), ("grant", "allocation_exceeded"), ("misuse", "invalid")),
    *(("kueue preempts", "done"), ("delete volume", "done"), ("visit", "not_found")),
]
_MEDIA = ("api", "log", "page", "csv", "notification")
READ_AT_THE_END = {"read: csv", "read: notification"}


def exercised(history: History) -> dict[str, int]:
    """It can be asked while the run goes on."""
    pods = (each for each in history.things[:] if each.kind == "Pod" and each.switched_on != NEVER)
    ran = [history.orders[name] for name in {pod.name for pod in pods} & {*history.orders}]
    seen = {(each.name, each.state, each.reason) for each in history.sightings[:]}
    seen |= {(w.name, e.state, e.reason) for w in history.workloads for e in w.timeline}
    statuses = Counter((state, reason) for _, state, reason in seen)
    operations, media = history.operations.copy(), Counter(r.medium for r in history.readings[:])
    doomed = {name for name, state, _ in seen if state == "pending"} & {
        order.name for order in [*history.orders.values()] if history.role_of(order) == "broken"
    }
    counts = {
        f"ran: {name}": sum(bool(applies(order, history.role_of(order))) for order in ran)
        for name, applies in _RAN.items()
    }
    counts |= {f"{state}: {reason}": statuses[state, reason] for state, reason in _STATUSES}
    counts |= {"pending: in a broken project": len(doomed)}
    for start, outcome in _OUTCOMES:
        found = (n for (k, o), n in operations.items() if k.startswith(start) and o == outcome)
        counts[f"{start}: {outcome}"] = sum(found)
    return counts | {f"read: {medium}": media[medium] for medium in _MEDIA}


def missed(history: History) -> list[str]:
    return [feature for feature, count in exercised(history).items() if not count]

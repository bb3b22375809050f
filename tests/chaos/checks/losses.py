"""Every accepted call has taken effect by the time the system has settled."""

from collections.abc import Iterator, Mapping

from tests.chaos.history import FINISHED, HOLDING, Entry, History, LaunchOrder, Workload
from tests.chaos.plan import SCARCE, SCARCE_GPUS


def lost(history: History) -> Iterator[tuple[str, str]]:
    on_record = {workload.id for workload in history.workloads}
    for call in history.calls:
        is_unknown = call.workload and call.workload not in on_record
        if is_unknown or (
            call.to_array and call.accepted and not history.where("workloads", name=call.name)
        ):
            yield call.name, "was accepted, and the portal has no record of it"
    at_rest = {w.name: entry for w in history.workloads if (entry := _at_rest(w, history))}
    for name, entry in at_rest.items():
        if complaint := _stuck(name, entry, history) or _ignored(name, entry, history):
            yield name, complaint
    unfinished = {name: entry for name, entry in at_rest.items() if entry.state not in FINISHED}
    yield from left_waiting(unfinished, history, history.rested_at)
    for workload in history.workloads:
        if (last := workload.timeline[-1]).state not in FINISHED:
            yield workload.name, f"is still {last.state} ({last.reason}) after its release"
    for name, state in history.volumes.items():
        if state in ("creating", "deleting"):
            yield name, f"is still {state}"


def is_moving(order: LaunchOrder, entry: Entry, history: History) -> bool:
    """Return True if the workload should leave this state by itself."""
    if entry.state == "pending":
        # One that crashes is `starting` again after each crash.
        lasting = {"crash": ("crashing", "starting"), "image": ("image_pull_failed",)}
        return history.role_of(order) != "broken" and entry.reason not in lasting.get(
            order.flaw, ()
        )
    return entry.state == "releasing" or (entry.state, order.kind) == ("running", "job")


def left_waiting(
    unfinished: Mapping[str, Entry], history: History, now: float
) -> Iterator[tuple[str, str]]:
    """Yield each queued workload that has nothing to wait for. No booking or window is ahead."""
    held = [history.orders[name] for name, e in unfinished.items() if e.state in HOLDING]
    for name, entry in unfinished.items():
        if entry.state != "queued":
            continue
        order = history.orders[name]
        match entry.reason:
            case "waiting_for_dependency":
                waits = unfinished.keys() & history.members(*order.after, *order.after_any)
            case "waiting_in_array":
                others = (unfinished.get(each) for each in history.members(order.array))
                waits = any(e and e.state != "stopped" and e.reason != entry.reason for e in others)
            case "waiting_for_volume":
                waits = order.volume in {each.volume for each in held} - {""}
            case "waiting_for_idle_gpu" | "preempted":
                taken = sum(each.all_units for each in held if each.product == SCARCE)
                waits = taken + order.all_units > SCARCE_GPUS
            case "waiting_for_entitlement":
                waits = _lacks_room(order, unfinished, history, now)
            case _:
                waits = False
        if not waits:
            yield name, f"stayed queued ({entry.reason}) with nothing to wait for"


def _lacks_room(
    order: LaunchOrder, unfinished: Mapping[str, Entry], history: History, now: float
) -> bool:
    line = [
        (each.all_units, entry)
        for name, entry in unfinished.items()
        if not (each := history.orders[name]).preemptible
        and (each.project, each.product) == (order.project, order.product)
    ]
    limit = min(history.limits(order, now, now))
    free = limit - sum(units for units, entry in line if entry.state in HOLDING)
    # It may be waiting behind a larger one, unless that could never fit.
    possible = [n for n, e in line if e.reason == "waiting_for_entitlement" and n <= limit]
    return order.all_units > limit or max(possible, default=0) > free


def _at_rest(workload: Workload, history: History) -> Entry | None:
    return next((e for e in reversed(workload.timeline) if e.at <= history.rested_at), None)


def _stuck(name: str, entry: Entry, history: History) -> str:
    if is_moving(history.orders[name], entry, history):
        return f"stayed {entry.state} ({entry.reason})"
    pods, now = history.things_of(name, "Pod"), history.rested_at
    if entry.state == "running" and not any(
        pod.switched_on.earliest < now < pod.over.latest for pod in pods
    ):
        return "was shown running, with no pod that ran"
    return ""


def _ignored(name: str, entry: Entry, history: History) -> str:
    """A call that was accepted has had its effect, unless another may have come after it."""
    calls = [c for c in history.where("calls", name=name) if c.sent < history.rested_at]

    def stands(verb: str, undone_by: str = "") -> bool:
        undoing = [c for c in calls if c.verb == undone_by and c.may_have_acted]
        return any(
            call.verb == verb and call.accepted and all(c.answered < call.sent for c in undoing)
            for call in calls
            # An array's start leaves out a member that has not quite stopped.
            if not (call.to_array and call.verb == "start")
        )

    if entry.state in FINISHED:
        return ""
    if stands("release"):
        return f"was released, and is {entry.state}"
    if stands("stop", undone_by="start") and entry.state != "stopped":
        return f"was stopped, and is {entry.state}"
    if stands("start", undone_by="stop") and (entry.state, entry.reason) == (
        "stopped",
        "requested",
    ):
        return "was started, and is stopped"
    return ""

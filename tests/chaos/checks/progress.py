"""A bad workload, project or cluster never stalls the others. Some are present all along."""

from collections.abc import Iterator

from tests.chaos.history import History, LaunchOrder
from tests.chaos.plan import SCARCE

#: Seconds for which a project may have a launch waiting, and see nothing done on the cluster.
#: A busy machine slows each launch, but something in the project goes on meanwhile.
STALL = 20
#: Seconds after a fault in which the portal may still be backing off.
RECOVERY = 15
_CONTROLLERS = ("Deployment", "Job", "VirtualMachine")


def stalled(history: History) -> Iterator[tuple[str, str]]:
    for workload in history.workloads:
        order = history.orders[workload.name]
        # These wait on purpose: for lent GPUs to come back, or before workers are placed again.
        pauses = order.product == SCARCE or any(
            entry.reason == "waiting_for_workers" for entry in workload.timeline
        )
        if pauses or history.role_of(order) == "broken":
            continue
        for run in workload.runs:
            made = (t for t in history.where("things", run=run.id) if t.kind in _CONTROLLERS)
            until = min([run.ended_at, *(each.came.earliest for each in made)])
            if until - run.admitted_at <= STALL:
                continue
            if (idle := _longest_idle(order, run.admitted_at, until, history)) > STALL:
                yield order.name, f"was not sent to the cluster, for {idle:.0f} s with no fault"


def _longest_idle(order: LaunchOrder, start: float, end: float, history: History) -> float:
    """The longest time with no fault, in which no controller of the project came or went."""
    busy = [(fault.began, fault.ended + RECOVERY) for fault in history.faults]
    busy += [(began, ended + RECOVERY) for began, ended in history.outages]
    if project := history.projects.get(order.project):
        for kind in _CONTROLLERS:
            own = history.where("things", kind=kind, namespace=project.namespace)
            busy += [moment for each in own for moment in (each.came, each.went)]
        for each in history.where("lasting", kind="Namespace", name=project.namespace):
            if removed := each.signs.get("removed"):
                busy.append((removed.earliest, each.went.latest + RECOVERY))
    longest = 0.0
    for began, ended in sorted(span for span in busy if span[0] < end):
        longest, start = max(longest, began - start), max(start, ended)
    return max(longest, end - start)

"""A workload's log: live while it has a pod, and afterwards the end that was kept."""

from gpu.cluster.errors import ClusterError
from gpu.cluster.runs import LiveRun, LogRequest
from gpu.models import Workload
from gpu.rules.refusals import Invalid, InvalidState, Unavailable

DEFAULT_LINES = 1000
MAX_LINES = 10_000
MAX_BYTES = 2**20


def read_log(
    workload: Workload, tail: int = DEFAULT_LINES, worker: int | None = None, previous: bool = False
) -> str:
    workers = workload.definition.workers
    if worker is not None and not 0 <= worker < workers:
        raise Invalid({"worker": f"Its workers are numbered from 0 to {workers - 1}."})
    run = workload.run
    if run is None:
        return ""
    if run.ended_at or run.preserved_at:
        if previous or (worker is not None and workers > 1):
            raise InvalidState("Its containers are gone, and the end of only one log was kept.")
        return "\n".join(run.log_tail.split("\n")[-tail - run.log_tail.endswith("\n") :])
    if not run.may_have_pods:
        return ""
    live = LiveRun(workload)
    try:
        return live.log(live.objects(["Pod"]), LogRequest(tail, MAX_BYTES, worker, previous))
    except ClusterError as error:
        raise Unavailable(f"The log cannot be read right now. {error.message}") from error

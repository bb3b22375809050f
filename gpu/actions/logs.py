"""A workload's log: live while it has a pod, and afterwards the end that was kept."""

from gpu.cluster.errors import ClusterError
from gpu.cluster.runs import LiveRun
from gpu.models import Workload
from gpu.rules.refusals import Unavailable

DEFAULT_LINES = 1000
MAX_LINES = 10_000
MAX_BYTES = 2**20


def read_log(workload: Workload, lines: int = DEFAULT_LINES) -> str:
    run = workload.run
    if run is None:
        return ""
    if run.ended_at or run.preserved_at:
        return "\n".join(run.log_tail.split("\n")[-lines - run.log_tail.endswith("\n") :])
    if not run.may_have_pods:
        return ""
    live = LiveRun(workload)
    try:
        pods = live.objects(["Pod"])
        return live.log(pods, lines=lines, max_bytes=MAX_BYTES) or ""
    except ClusterError as error:
        raise Unavailable(f"The log cannot be read right now. {error.message}") from error

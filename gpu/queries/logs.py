"""A workload's log: live while it has a pod, and afterwards the end that was kept."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from gpu.cluster.errors import ClusterError
from gpu.cluster.logs import whole_log
from gpu.cluster.runs import LiveRun, LogRequest
from gpu.models import Run, Workload
from gpu.rules.refusals import InvalidState, Unavailable

DEFAULT_LINES = 1000
MAX_LINES = 10_000
MAX_BYTES = 2**20


def read_log(
    workload: Workload, tail: int = DEFAULT_LINES, worker: int | None = None, previous: bool = False
) -> str:
    workload.definition.check_worker(worker)
    run = workload.run
    if run is None:
        return ""
    if _is_kept(run):
        if previous or (worker is not None and workload.definition.workers > 1):
            raise InvalidState("Its containers are gone, and the end of only one log was kept.")
        return "\n".join(run.log_tail.split("\n")[-tail - run.log_tail.endswith("\n") :])
    if not run.may_have_pods:
        return ""
    live = LiveRun(workload)
    with _asking():
        return live.log(live.objects(["Pod"]), LogRequest(tail, MAX_BYTES, worker, previous)).text


def read_whole_log(
    workload: Workload, worker: int | None = None, previous: bool = False
) -> str | AsyncIterator[bytes]:
    """All that the machine still has, as a stream; or else the end that was kept."""
    run = workload.run
    if run is None or _is_kept(run) or not run.may_have_pods:
        return read_log(workload, MAX_LINES, worker, previous)
    workload.definition.check_worker(worker)
    live = LiveRun(workload)
    with _asking():
        # The last line shows which log is meant, and that it can be read, before a 200 is sent.
        end = live.log(live.objects(["Pod"]), LogRequest(1, 1024, worker, previous))
    return whole_log(live.kube.transport, end.source) if end.source else ""


def _is_kept(run: Run) -> bool:
    return bool(run.ended_at or run.preserved_at)


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        raise Unavailable(f"The log cannot be read right now. {error.message}") from error

"""Launching from the command line, and following a job to its end for `run --wait`."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from typing import TextIO, TypeVar

from gpu_portal.api import Api, Json
from gpu_portal.arrays import Array
from gpu_portal.cli.signals import Signalled, Signals
from gpu_portal.cli.statuses import exit_status
from gpu_portal.cli.terminal import print_json, say
from gpu_portal.errors import PortalError, PortalUnavailable
from gpu_portal.logs import follow_log
from gpu_portal.workloads import Workload

T = TypeVar("T", Workload, Array)

#: Seconds after a failed read of a job's state until the next.
_RETRY_SECONDS = 3


def submit(api: Api, route: str, body: Json) -> Json:
    """Post a launch. If its outcome stays unknown, say so."""
    try:
        return api.post_once(route, body)
    except (PortalUnavailable, Signalled, KeyboardInterrupt):
        say("The launch was not confirmed. Look for it with `gpu-portal list` before another try.")
        raise


def launch_and_wait(api: Api, body: Json, *, as_json: bool) -> int:
    def follow(job: Workload) -> int:
        _follow_job(job, sys.stderr if as_json else sys.stdout)
        return exit_status(job.data)

    def launch() -> Workload:
        return Workload(api, submit(api, "workloads/", body))

    return launch_and_follow(launch, follow, status_line, holds="a GPU", as_json=as_json)


def launch_and_follow(
    launch: Callable[[], T],
    follow: Callable[[T], int],
    describe: Callable[[T], str],
    *,
    holds: str,
    as_json: bool,
) -> int:
    """Return the status that `follow` gives. On SIGINT or SIGTERM, release what was launched."""
    signals = Signals()
    # Not interruptible: the id to release on a signal comes only in the reply.
    launched = launch()
    try:
        try:
            with signals.interruptible():
                status = follow(launched)
        except Signalled as signalled:
            launched.api.retrying(launched.release)
            say(describe(launched))
            status = signalled.status
    except (Exception, Signalled):
        say(f"{launched.name} may still hold {holds}. To end it: gpu-portal release {launched.id}")
        raise
    if as_json:
        print_json(launched.data)
    return status


def status_line(workload: Workload) -> str:
    line = f"{workload.name}: {workload.state} ({workload.reason}). {workload.message}"
    return f"{line} The portal is out of touch with the cluster." if workload.stale else line


def _follow_job(job: Workload, output: TextIO) -> None:
    say(status_line(job))
    with _reporting_changes(job):
        for text in follow_log(job.api, job.id):
            output.buffer.write(text.encode())
            output.flush()
    say(status_line(job.refresh()))


@contextmanager
def _reporting_changes(job: Workload) -> Iterator[None]:
    """Within the block, print each of the job's states but the last, which follows the log."""
    # Whatever follows the log reports an outage, and decides when to give up.
    api = copy(job.api)
    api.patience = 0
    watched, done, printing = Workload(api, job.data), threading.Event(), threading.Lock()

    def report() -> None:
        reported = _reported_state(watched)
        while True:
            with suppress(PortalError):
                for _ in watched.watch():
                    with printing:
                        if done.is_set() or watched.ended:
                            return
                        if reported != (reported := _reported_state(watched)):
                            say(status_line(watched))
            if done.wait(_RETRY_SECONDS):
                return

    # A daemon, so that the command can exit while the portal holds its request.
    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        with printing:
            done.set()


def _reported_state(workload: Workload) -> tuple[str, str, bool]:
    return workload.state, workload.reason, workload.stale

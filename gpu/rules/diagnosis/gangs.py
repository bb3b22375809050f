"""All-or-nothing placement of a job's workers (a gang), where there is no Kueue or Volcano.

Kubernetes places the pods of a plain Indexed Job one at a time. So each worker's container reads a
variable from a Secret, the gate, and cannot start until that Secret exists. The portal creates it
once every pod has a node, its image and an address. If only some pods get a node within the
placement timeout, the portal withdraws them all, and places the job again after a pause.

The Job never replaces a pod, because a replacement could find no room while the others hold their
GPUs. A retry is a new run of all the workers, with a gate of its own.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpu.rules.catalog.products import Withdrawal
from gpu.rules.diagnosis.containers import container_of, rank_of
from gpu.rules.diagnosis.node_faults import has_started
from gpu.rules.diagnosis.outcomes import JobOutcome, was_removed
from gpu.rules.diagnosis.snapshots import Diagnosis, RunSnapshot, pending
from gpu.rules.kube import activation
from gpu.rules.kube.objects import (
    Obj,
    condition,
    dig,
    is_terminal,
    placed_at,
)
from gpu.rules.states import Reason, State, Status
from gpu.rules.text.durations import in_words

#: The longest pause after the first withdrawal, in seconds. It doubles up to `_LONGEST_PAUSE`.
_FIRST_PAUSE, _LONGEST_PAUSE = 10, 300
_NO_GATE = re.compile(rf'secret "{activation.GANG_GATE}-\S+" not found')

_AT_GATE = pending(
    Reason.STARTING, "Every worker has a machine. They start together, once each has its image."
)


def is_at_gate(pod: Obj) -> bool:
    """Return True if the pod's container would start as soon as the gate exists."""
    return bool(_NO_GATE.search(dig(container_of(pod), "state", "waiting", "message") or ""))


def diagnose_gate(pod: Obj) -> Diagnosis | None:
    return _AT_GATE if is_at_gate(pod) else None


def worker_addresses(snapshot: RunSnapshot) -> list[str]:
    """Return each worker's IP address by rank, or [] until all of them have one."""
    found = {int(rank_of(pod)): dig(pod, "status", "podIP") for pod in snapshot.live_pods}
    addresses = [found.get(rank) or "" for rank in range(snapshot.definition.workers)]
    return addresses if all(addresses) else []


def may_start(snapshot: RunSnapshot) -> bool:
    """Return True if every worker is waiting at the gate, or some still are after it was opened."""
    waiting = _count_workers(filter(is_at_gate, snapshot.live_pods))
    needed = 1 if snapshot.gate_is_open else snapshot.definition.workers
    return waiting >= needed and bool(worker_addresses(snapshot))


def _count_workers(pods: Iterable[Obj]) -> int:
    """A worker can briefly have two pods, if the Job controller's cache is behind."""
    return len(set(map(rank_of, pods)))


def _placed(pods: Iterable[Obj]) -> list[Obj]:
    return [pod for pod in pods if dig(pod, "spec", "nodeName")]


def all_placed_at(pods: Iterable[Obj], snapshot: RunSnapshot) -> datetime | None:
    """Return when the last worker got a node, or None if one still has none."""
    if _count_workers(placed := _placed(pods)) < snapshot.definition.workers:
        return None
    return max(placed_at(pod) or snapshot.now for pod in placed)


def is_partly_placed(snapshot: RunSnapshot) -> bool:
    """Return True if some workers hold a node while others are still waiting for one."""
    # A worker that has ended has no live pod either, but it is not waiting.
    is_partial = bool(_placed(snapshot.live_pods)) and not all_placed_at(snapshot.pods, snapshot)
    return bool(snapshot.placement_timeout) and is_partial and not snapshot.gate_is_open


def is_overdue(snapshot: RunSnapshot) -> bool:
    """Return True if a worker has held its node for the placement timeout, waiting for others."""
    if not is_partly_placed(snapshot):
        return False
    first = min(placed_at(pod) or snapshot.now for pod in _placed(snapshot.live_pods))
    return snapshot.now - first >= timedelta(seconds=snapshot.placement_timeout)


def with_placement_notice(finding: Diagnosis, snapshot: RunSnapshot) -> Diagnosis:
    """Add to a job's diagnosis that it will be withdrawn, if only some workers have a node."""
    if not is_partly_placed(snapshot) or finding.status.state != State.PENDING:
        return finding
    notice = (
        f"So far there is room for {_room_in_words(snapshot)}, and none starts until all can. "
        f"After {in_words(snapshot.placement_timeout)} like this, all are withdrawn "
        "and it waits again."
    )
    cause = f"{finding.status.message} " if finding.status.reason != Reason.STARTING else ""
    return replace(finding, status=replace(finding.status, message=cause + notice))


def _room_in_words(snapshot: RunSnapshot) -> str:
    placed = _count_workers(_placed(snapshot.live_pods))
    return f"{placed} of its {snapshot.definition.workers} workers"


def withdrawal_in(
    snapshot: RunSnapshot, outcome: JobOutcome | None, reason: Reason, jitter: float
) -> Withdrawal | None:
    """Return the withdrawal that is called for, if any. None of the job's workers has started.

    `reason` is why the job is waiting now, and `jitter` is a random number from 0 to 1. The
    watcher's cache can be stale, so act on the result only if the snapshot is from the API server.
    """
    if outcome is None and is_overdue(snapshot):
        timeout = in_words(snapshot.placement_timeout)
        cause = f"There was room for only {_room_in_words(snapshot)} within {timeout}"
    elif outcome and _lost_a_worker_at_the_gate(snapshot, outcome):
        cause = "One of its workers was removed before they could start"
    else:
        return None
    scheduling = (condition(pod, "PodScheduled").get("message") for pod in snapshot.pods)
    earlier = snapshot.replacement.last_withdrawal
    return Withdrawal(
        count=earlier.count + 1 if earlier else 1,
        cause=cause,
        detail=outcome.status.detail if outcome else next(filter(None, scheduling), "")[:500],
        lacked_gpus=reason == Reason.WAITING_FOR_GPU,
        jitter=jitter,
    )


def _lost_a_worker_at_the_gate(snapshot: RunSnapshot, outcome: JobOutcome) -> bool:
    failed_by_itself = any(is_terminal(pod) and not was_removed(pod) for pod in snapshot.pods)
    # A database that was restored from a backup may not know that the gate was opened.
    started = snapshot.gate_is_open or any(has_started(p, snapshot.history) for p in snapshot.pods)
    return _may_run_again(snapshot, outcome) and not (started or failed_by_itself)


def _may_run_again(snapshot: RunSnapshot, outcome: JobOutcome) -> bool:
    return (
        bool(snapshot.placement_timeout)
        and outcome.status.state == State.FAILED
        and outcome.status.reason != Reason.DEADLINE_EXCEEDED
        and not activation.was_suspended(snapshot.controller or {})
    )


def retry_after(snapshot: RunSnapshot, outcome: JobOutcome) -> Status | None:
    """Return the status with which a failed job waits for its next attempt, if it has one."""
    attempt, retries = snapshot.replacement.attempts + 1, snapshot.definition.retries
    if attempt > retries or not _may_run_again(snapshot, outcome):
        return None
    code = outcome.exit_code
    how = "was cut short" if code is None else f"ended with exit code {code}"
    message = f"Attempt {attempt} of {retries + 1} {how}, so all of its workers start again."
    return Status(State.QUEUED, Reason.RETRYING, message, outcome.status.detail)


@dataclass(frozen=True)
class Backoff:
    """The pause between a withdrawal and the next placement.

    Its length is random, so that two jobs which each took half of the room do not do so again.
    """

    withdrawal: Withdrawal

    @property
    def _longest(self) -> int:
        return min(_FIRST_PAUSE << (self.withdrawal.count - 1), _LONGEST_PAUSE)

    def length(self, *, has_room: bool) -> timedelta:
        """`has_room` says that enough GPUs are free, which shortens a pause that was for GPUs."""
        is_shortened = has_room and self.withdrawal.lacked_gpus
        longest = _FIRST_PAUSE if is_shortened else self._longest
        return timedelta(seconds=longest * (1 + 3 * self.withdrawal.jitter) / 4)

    def status(self, state: State) -> Status:
        times = f" That has happened {count} times." if (count := self.withdrawal.count) > 1 else ""
        message = (
            f"{self.withdrawal.cause}, so all were withdrawn.{times} This uses no "
            "retry, and it holds no GPU. It is placed again after a pause of at most "
            f"{in_words(self._longest)}. With fewer or smaller workers, it could start sooner."
        )
        return Status(state, Reason.WAITING_FOR_WORKERS, message, self.withdrawal.detail)

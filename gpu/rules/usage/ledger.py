"""When each pod of a run held its GPUs, derived from the timestamps on the pod."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpu.rules.diagnosis import RunSnapshot, job_outcome
from gpu.rules.diagnosis.containers import container_of, has_sidecars, last_exit
from gpu.rules.diagnosis.gangs import all_placed_at
from gpu.rules.diagnosis.snapshots import node_is_lost
from gpu.rules.kube.objects import (
    Obj,
    condition,
    condition_is_true,
    dig,
    each,
    is_deleting,
    is_terminal,
    moment,
    placed_at,
    uid_of,
)
from gpu.rules.states import Kind

#: A job on a shared slice waits for the portal to let it start, and later to delete it. A wait
#: longer than this is the portal's fault, and none of that wait is charged.
MAX_CHARGED_WAIT = timedelta(seconds=5)


@dataclass(frozen=True)
class HeldSpan:
    pod: str
    start: datetime
    #: None while the pod still holds its GPUs.
    end: datetime | None
    #: The node failed to start the pod at first, and an empty interval was recorded for that time.
    follows_fault: bool = False


def spans_in(
    snapshot: RunSnapshot,
    departed: Sequence[Obj] = (),
    sealed_at: datetime | None = None,
    held_from: datetime | None = None,
) -> list[HeldSpan]:
    """Return a span for each pod that had a node.

    `departed` has the last known state of deleted pods. `sealed_at` is when the portal let a job on
    a shared slice start. `held_from` is when all the workers had a node, if the portal places them
    together: a worker is not charged while it waits for the others. It is None if that has not been
    recorded, as when a run is stopped before the watcher has seen it placed.
    """
    spans = []
    for pod, is_gone in [*((p, False) for p in snapshot.pods), *((p, True) for p in departed)]:
        if not dig(pod, "spec", "nodeName"):
            continue
        placed = placed_at(pod) or snapshot.now
        start: datetime | None = placed
        end = _released_at(pod, snapshot.now, is_gone=is_gone)
        if snapshot.definition.kind == Kind.JOB and dig(pod, "spec", "restartPolicy") == "Always":
            start, end = (
                _allowed_to_start_at(pod, sealed_at),
                _finished_before_late_removal(pod, snapshot) or end,
            )
        elif snapshot.placement_timeout:
            complete = held_from or all_placed_at([*snapshot.pods, *departed], snapshot)
            start = complete and max(complete, placed)
        if (is_gone or is_deleting(pod) or is_terminal(pod)) and (lost := _lost_at(pod)):
            end = min(lost, end or lost)
        if start and uid_of(pod) in snapshot.history.faults:
            spans.append(_after_fault(pod, start, end))
        # A deleted pod with no known end gets no span here, and its end is estimated later.
        elif start and (end or not is_gone):
            spans.append(HeldSpan(uid_of(pod), start, end and max(start, end)))
    return spans


def _after_fault(pod: Obj, placed: datetime, end: datetime | None) -> HeldSpan:
    """Return the span of a pod that its node failed to start, counted from when it did start."""
    running = dig(container_of(pod), "state", "running") or {}
    start = min(
        _parse_times(running.get("startedAt"), last_exit(pod).get("startedAt")), default=None
    )
    if start is None:
        return HeldSpan(uid_of(pod), placed, placed)
    return HeldSpan(uid_of(pod), start, end and max(start, end), follows_fault=True)


def _lost_at(pod: Obj) -> datetime | None:
    """Return when the cluster noticed that the pod's node had stopped responding."""
    if not node_is_lost(pod):
        return None
    # The Ready condition says nothing about the node if the pod was not ready anyway.
    was_ready = condition_is_true(pod, "ContainersReady") and not condition_is_true(pod, "Ready")
    sign = condition(pod, "Ready" if was_ready else "DisruptionTarget")
    return None if condition_is_true(pod, "Ready") else moment(sign.get("lastTransitionTime"))


def _released_at(pod: Obj, now: datetime, *, is_gone: bool) -> datetime | None:
    if is_terminal(pod):
        return _ended_at(pod)
    # An injected sidecar can keep the pod running after the job's own container has exited.
    if has_sidecars(pod) and dig(pod, "spec", "restartPolicy") == "Never" and _exit_times(pod):
        return max(_exit_times(pod))
    # A pod that remains after its grace period is stuck on a lost node, so stop charging.
    deadline = moment(dig(pod, "metadata", "deletionTimestamp"))
    if deadline and deadline <= now:
        return deadline
    return _deleted_at(pod) if is_gone else None


def _exit_times(pod: Obj) -> list[datetime]:
    return _parse_times(dig(container_of(pod), "state", "terminated", "finishedAt"))


def _ended_at(pod: Obj) -> datetime | None:
    exits = _exit_times(pod)
    if exits and dig(pod, "spec", "restartPolicy") == "Never":
        return max(exits)
    # The pod may have been waiting for a first start or a restart, holding its GPU meanwhile.
    changes = _parse_times(
        *(c.get("lastTransitionTime") for c in each(pod, "status", "conditions"))
    )
    # A pod that its node evicted stays in the API, and is deleted long after it has ended.
    deleted = None if dig(pod, "status", "reason") else _deleted_at(pod)
    return max(filter(None, [*exits, *changes, deleted, placed_at(pod)]), default=None)


def _deleted_at(pod: Obj) -> datetime | None:
    deadline = moment(dig(pod, "metadata", "deletionTimestamp"))
    grace = timedelta(seconds=dig(pod, "metadata", "deletionGracePeriodSeconds") or 0)
    return deadline and deadline - grace


def _allowed_to_start_at(pod: Obj, sealed_at: datetime | None) -> datetime | None:
    """Return when to start charging a job on a shared slice, or None if it may not start yet."""
    attempts = [("state", "running"), ("state", "terminated"), ("lastState", "terminated")]
    starts = _parse_times(*(dig(container_of(pod), *path, "startedAt") for path in attempts))
    placed, allowed = placed_at(pod), min(filter(None, [sealed_at, *starts]), default=None)
    return placed if placed and allowed and allowed - placed <= MAX_CHARGED_WAIT else allowed


def _finished_before_late_removal(pod: Obj, snapshot: RunSnapshot) -> datetime | None:
    """Return when a job on a shared slice finished, if the portal was late in deleting it."""
    if is_deleting(pod) or is_terminal(pod):
        return _finished_long_before_deletion(pod, snapshot)
    outcome = job_outcome(snapshot)
    if outcome is None:
        return None
    ends = _parse_times(last_exit(pod).get("finishedAt")) if outcome.exit_code is not None else []
    if limit := snapshot.definition.max_runtime:
        # This is where `time_left` counts from.
        container = container_of(pod)
        attempt = dig(container, "state", "running") or last_exit(pod)
        began = dig(pod, "status", "startTime") if container.get("restartCount") else None
        ends += [
            at + timedelta(seconds=limit) for at in _parse_times(began or attempt.get("startedAt"))
        ]
    return min((end for end in ends if snapshot.now - end > MAX_CHARGED_WAIT), default=None)


def _finished_long_before_deletion(pod: Obj, snapshot: RunSnapshot) -> datetime | None:
    """Return when the job's last attempt ended, if its pod was deleted much later.

    The portal may not have seen the pod in between. After the last attempt the container restarts
    and only idles, so the attempt is found in `lastState`.
    """
    container, removed = container_of(pod), _deleted_at(pod)
    attempt = dig(container, "lastState", "terminated") or {}
    was_last = (
        attempt.get("exitCode") == 0
        or container.get("restartCount", 0) > snapshot.definition.retries
    )
    ends = _parse_times(attempt.get("finishedAt")) if was_last else []
    return next((end for end in ends if removed and removed - end > MAX_CHARGED_WAIT), None)


def _parse_times(*texts: str | None) -> list[datetime]:
    """Parse timestamps, dropping the 1970 that is reported for a container that never started."""
    return [at for at in map(moment, texts) if at and at.year > 1970]

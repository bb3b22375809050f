"""Whether a pod's node has stopped answering, or has only missed a few heartbeats.

While the API server is down, no node can report. When it returns, the node controller may mark
every pod as not ready before the kubelets have reconnected. So such a mark counts only once it has
lasted.
"""

from datetime import timedelta

from gpu.rules.diagnosis.snapshots import RunSnapshot, is_marked_not_ready, node_is_lost
from gpu.rules.kube.objects import (
    Obj,
    condition,
    condition_is_true,
    dig,
    each,
    is_terminal,
    moment,
    uid_of,
)

#: How long a kubelet gets to reconnect and correct the status of its pods.
_TIME_TO_RECONNECT = timedelta(seconds=30)


def is_unreachable(pod: Obj, snapshot: RunSnapshot) -> bool:
    since = _silent_since(pod, snapshot)
    if since is None:
        return False
    # A product's capacity lists only nodes that are ready.
    if snapshot.capacity and dig(pod, "spec", "nodeName") in snapshot.capacity.nodes:
        return False
    at = moment(since)
    return at is None or snapshot.now - at >= _TIME_TO_RECONNECT


def may_become_unreachable(pod: Obj, snapshot: RunSnapshot) -> bool:
    """Return True if `is_unreachable` can turn true without any further change to the pod."""
    return _silent_since(pod, snapshot) is not None


def _silent_since(pod: Obj, snapshot: RunSnapshot) -> str | None:
    """Return when the pod's node was reported lost: "" if undated, or None if it was not."""
    if is_terminal(pod) or condition_is_true(pod, "Ready"):
        return None
    if node_is_lost(pod):
        sign = condition(pod, "Ready" if is_marked_not_ready(pod) else "DisruptionTarget")
        return sign.get("lastTransitionTime") or ""
    # A pod that was not ready when its node was lost shows only the event. The event outlasts the
    # outage, so it counts only if the kubelet has reported nothing since.
    warnings = snapshot.events.get(uid_of(pod), ())
    latest = max(warnings, key=lambda event: event.get("lastTimestamp") or "", default={})
    at = latest.get("lastTimestamp") or ""
    return at if latest.get("reason") == "NodeNotReady" and _last_report(pod) <= at else None


def _last_report(pod: Obj) -> str:
    """Return the latest time that the kubelet has written on the pod."""
    attempts = [
        attempt
        for container in each(pod, "status", "containerStatuses")
        for part in ("state", "lastState")
        for attempt in (container.get(part) or {}).values()
    ]
    times = [attempt.get(name) for attempt in attempts for name in ("startedAt", "finishedAt")]
    times.append(condition(pod, "ContainersReady").get("lastTransitionTime"))
    return max(filter(None, times), default="")

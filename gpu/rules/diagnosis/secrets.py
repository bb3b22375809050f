"""A pod that cannot start because one of its run's Secrets was deleted outside the portal."""

import re

from gpu.rules.diagnosis.containers import container_of
from gpu.rules.diagnosis.snapshots import Diagnosis, RunSnapshot, pending
from gpu.rules.kube.objects import Obj, condition, dig, moment, seconds_since, uid_of
from gpu.rules.states import Reason, State, Status

_NOT_FOUND = re.compile(r'secret "([^"]+)" not found')
#: These exist before a run is activated. Any other is a gate, which its first pod waits for.
_MADE_IN_ADVANCE = ("env-", "upload-")
#: Seconds for which a kubelet's cache may lack a Secret that exists.
_CACHE_LAG = 10

_DELETED = (
    "A Kubernetes Secret that it needs was deleted outside the portal, so its container could not "
    "start. Start it again: the portal then makes a new one."
)


def diagnose_secret(pod: Obj, snapshot: RunSnapshot) -> Diagnosis | None:
    """Stop the workload, since nothing creates a Secret again within one run."""
    waiting = dig(container_of(pod), "state", "waiting") or {}
    unready_since = condition(pod, "ContainersReady").get("lastTransitionTime")
    errors = [(waiting.get("message", ""), snapshot.now)]
    if waiting.get("reason") == "ContainerCreating":
        errors += [
            (event.get("message", ""), at)
            for event in snapshot.events.get(uid_of(pod), ())
            if event.get("reason") == "FailedMount" and (at := moment(event.get("lastTimestamp")))
        ]
    for error, at in errors:
        if _is_deleted(error, snapshot) and seconds_since(unready_since, at) >= _CACHE_LAG:
            return Diagnosis(Status(State.STOPPED, Reason.REMOVED_OUTSIDE, _DELETED, error))
    if _is_deleted(error := waiting.get("message", ""), snapshot):
        return pending(Reason.STARTING, "Its machine is looking for one of its Secrets.", error)
    return None


def _is_deleted(error: str, snapshot: RunSnapshot) -> bool:
    """Return True if the error is about a Secret that the portal is known to have created."""
    is_past_gates = bool(snapshot.history.started) and snapshot.definition.workers == 1
    found = _NOT_FOUND.search(error)
    return found is not None and (is_past_gates or found[1].startswith(_MADE_IN_ADVANCE))

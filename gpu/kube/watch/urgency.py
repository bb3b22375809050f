"""How soon a change to a watched object has to be observed. A launch makes about a dozen."""

from enum import Enum, auto

from gpu.rules.kube.objects import Obj, condition, dig, is_deleting, is_terminal, labels_of
from gpu.rules.kube.ownership import RUN_LABEL


class Urgency(Enum):
    #: It can change no workload's state by itself.
    NONE = auto()
    #: It is a step on the way to an urgent change, and is observed with that or within a second.
    LATER = auto()
    NOW = auto()


def urgency_of(before: Obj | None, after: Obj) -> Urgency:
    """Rate an object's creation or modification. A deletion is always urgent."""
    if before and _differs_only_in_status(before, after):
        return Urgency.NONE
    if RUN_LABEL in labels_of(after) and not is_deleting(after) and _is_preparation(before, after):
        return Urgency.LATER
    return Urgency.NOW


def _differs_only_in_status(before: Obj, after: Obj) -> bool:
    """The status of these two matters only to a run that is not running, which has a timer."""
    if after["kind"] not in ("Deployment", "ResourceQuota"):
        return False
    # An annotation by its controller also raises a Deployment's generation.
    old, new = (obj["metadata"] | {"generation": None} for obj in (before, after))
    return (old, before["spec"]) == (new, after["spec"])


def _is_preparation(before: Obj | None, after: Obj) -> bool:
    """Return True if the portal or a controller is about to take the run's next step."""
    match after["kind"]:
        case "ReplicaSet" | "ResourceClaim" | "ResourceClaimTemplate":
            return True
        case "Deployment":
            # It has just been created suspended, or just been activated.
            return not dig(before or after, "spec", "replicas")
        case "Pod":
            is_refused = condition(after, "PodScheduled").get("status") == "False"
            status = after.get("status") or {}
            is_reported = status.get("startTime") or status.get("containerStatuses")
            return not (is_refused or is_reported or is_terminal(after))
    return False

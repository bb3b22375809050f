"""Diagnose a run whose objects are being deleted, but do not go away."""

from gpu.rules.diagnosis.lost_nodes import is_unreachable
from gpu.rules.diagnosis.snapshots import RunSnapshot
from gpu.rules.kube.objects import dig, each, is_deleting, is_terminal, name_of, seconds_since
from gpu.rules.quota.namespace_snapshots import address_of
from gpu.rules.states import Reason, State, Status

#: Finalizers that their controllers normally remove without help.
_ROUTINE_FINALIZERS = (
    "foregroundDeletion",
    "resource.kubernetes.io/delete-protection",
    "batch.kubernetes.io/job-tracking",
    "kubevirt.io/",
)
#: Seconds past its `deletionTimestamp` after which an object's deletion counts as blocked.
_DELETION_TIMEOUT = 30


def diagnose_cleanup(snapshot: RunSnapshot) -> Status | None:
    """Return what blocks the deletion, or None while it proceeds normally."""
    for pod in snapshot.pods:
        if is_unreachable(pod, snapshot):
            return Status(
                State.RELEASING,
                Reason.NODE_UNREACHABLE,
                "The machine that runs this has stopped answering, so it cannot confirm that this "
                "has ended. It counts against the quota until then. The operator has been told.",
                f"Pod {name_of(pod)} cannot be stopped: node {pod['spec']['nodeName']} is lost.",
            )
    for obj in snapshot.objects:
        finalizers = [
            f for f in each(obj, "metadata", "finalizers") if not f.startswith(_ROUTINE_FINALIZERS)
        ]
        if finalizers and is_deleting(obj) and all(map(is_terminal, snapshot.pods)):
            return _blocked(
                snapshot, address_of(obj), f"Finalizer {', '.join(finalizers)} keeps it."
            )
    # Report the last object in the owner chain, because its owners are waiting for it.
    for obj in reversed(snapshot.objects):
        if seconds_since(
            dig(obj, "metadata", "deletionTimestamp"), snapshot.now
        ) > _DELETION_TIMEOUT and (obj["kind"] == "Pod" or not snapshot.pods):
            return _blocked(snapshot, address_of(obj), "Its deletion is overdue.")
    return None


def _blocked(snapshot: RunSnapshot, address: str, detail: str) -> Status:
    return Status(
        State.RELEASING,
        Reason.CLEANUP_BLOCKED,
        f"The cluster has not let go of {address}, so this still counts against the quota. "
        f"If that lasts, tell {snapshot.contact}.",
        f"{address}: {detail}",
    )

"""Looking after a run that has been submitted. The watcher suspects; a live read decides."""

from uuid import UUID

from django.utils import timezone

from gpu.actions.lifecycle import end_workload
from gpu.cluster.client import connect
from gpu.cluster.runs import LiveRun
from gpu.models import Workload
from gpu.rules import controllers
from gpu.rules.objects import Obj, each, is_deleting, name_of, uid_of
from gpu.rules.ownership import of_kind
from gpu.rules.states import ACTIVE, Reason, State, Status

_REMOVED = Status(
    State.RELEASED,
    Reason.REMOVED_OUTSIDE,
    "Someone deleted it from the cluster, outside the portal. Launch it again if you need it.",
)


def keep_up(live: LiveRun) -> None:
    controller = _controller(live)
    if controller is None:
        end_workload(live.workload, _REMOVED)
    elif controllers.has_drifted(controller):
        live.kube.patch(controller, controllers.activation(uid_of(controller)))


def nudge(workload_id: UUID | str) -> None:
    """Cut short Kubernetes' back-off for a run that quota turned away and now has room for."""
    workload = Workload.objects.in_full().filter(pk=workload_id, state__in=ACTIVE).first()
    if workload is None or workload.run is None:
        return
    live = LiveRun(connect(workload.project.cluster), workload, workload.run)
    if pods := of_kind(live.objects(("ReplicaSet", "Pod")), "Pod"):
        # Some platforms let nobody patch a pod. One that has no claim has nothing to lose.
        for pod in pods:
            if each(pod, "spec", "resourceClaims") and not each(
                pod, "status", "resourceClaimStatuses"
            ):
                live.kube.delete(pod, if_unchanged=True)
    elif controller := _controller(live):
        # Its ReplicaSet is given a copy of the annotation, and any change makes that one retry.
        annotations = {"gpu-portal/nudged-at": timezone.now().isoformat()}
        patch = {"metadata": {"uid": uid_of(controller), "annotations": annotations}}
        live.kube.patch(controller, patch)


def _controller(live: LiveRun) -> Obj | None:
    wanted = live.run.manifest(live.identity)[-1]
    found = live.kube.get(wanted["kind"], live.identity.namespace, name_of(wanted))
    if found and uid_of(found) == live.run.uids.get(wanted["kind"]) and not is_deleting(found):
        return found
    return None

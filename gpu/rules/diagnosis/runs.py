"""The diagnosis of a run, from the top: is there a pod, has it a node, does it run?"""

from gpu.rules.controllers import is_controller
from gpu.rules.diagnosis.admission import diagnose_claim, diagnose_refusal
from gpu.rules.diagnosis.containers import diagnose_container
from gpu.rules.diagnosis.scene import Finding, Scene, node_is_lost, pending
from gpu.rules.diagnosis.scheduling import diagnose_scheduling
from gpu.rules.objects import Obj, condition, dig, is_terminal
from gpu.rules.states import Reason


def diagnose(scene: Scene) -> Finding:
    for pod in scene.pods:
        if not is_terminal(pod) and _is_unreachable(pod, scene):
            return pending(
                Reason.NODE_UNREACHABLE,
                "The machine that runs this has stopped answering, so nobody can tell whether it "
                "still runs. It still counts against the project's quota. The operator has been "
                "told; it carries on if the machine comes back.",
                f"Node {pod['spec']['nodeName']} is not ready.",
            )
    if not scene.live_pods:
        return _without_pod(scene)

    pod = scene.live_pods[-1]
    if dig(pod, "spec", "nodeName"):
        return diagnose_container(pod, scene)
    if any(other is not pod and not is_terminal(other) for other in scene.pods):
        return _replaced(scene)
    return (
        diagnose_claim(pod, scene)
        or diagnose_scheduling(pod, scene)
        or pending(Reason.STARTING, "The cluster is finding it a GPU.")
    )


def _is_unreachable(pod: Obj, scene: Scene) -> bool:
    # A pod that was not ready when its node was lost shows only the event.
    never_ready = condition(pod, "Ready").get("status") != "True"
    warnings = scene.events.get(pod["metadata"]["uid"], ())
    latest = max(warnings, key=lambda event: event.get("lastTimestamp") or "", default={})
    return node_is_lost(pod) or (never_ready and latest.get("reason") == "NodeNotReady")


def _without_pod(scene: Scene) -> Finding:
    failure = _creation_failure(scene)
    # While its own old pod is still going, that pod is what fills the quota.
    if failure and all(map(is_terminal, scene.pods)):
        return diagnose_refusal(failure, scene)
    if scene.pods:
        return _replaced(scene)
    return pending(Reason.STARTING, "The cluster is finding it a GPU.")


def _creation_failure(scene: Scene) -> str:
    failures = (condition(obj, "ReplicaFailure") for obj in scene.objects if is_controller(obj))
    return next((f.get("message", "") for f in failures if f.get("status") == "True"), "")


def _replaced(scene: Scene) -> Finding:
    causes = (
        dig(pod, "status", "message") or condition(pod, "DisruptionTarget").get("message")
        for pod in scene.pods
    )
    return pending(
        Reason.EVICTED,
        "Its container was removed from its machine, and the cluster is starting a new one. "
        "Files that it wrote are lost. There is nothing to do but wait.",
        next(filter(None, causes), "The pod was deleted."),
    )

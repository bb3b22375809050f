"""A pod for which the scheduler has found no node."""

import re

from gpu.rules.diagnosis.scene import Finding, Scene, pending
from gpu.rules.objects import Obj, condition
from gpu.rules.states import Reason

_NO_DEVICE = re.compile(r"cannot allocate all claims|Insufficient \S+/\S+")
_NO_ROOM = re.compile(r"Insufficient (cpu|memory|ephemeral-storage)|Too many pods")
#: The scheduler got to the pod before it had seen the pod's claim.
_TOO_EARLY = re.compile(r"ResourceClaim not created yet|resourceclaim.* not found", re.IGNORECASE)


def diagnose_scheduling(pod: Obj, scene: Scene) -> Finding | None:
    scheduled = condition(pod, "PodScheduled")
    words = scheduled.get("message", "")
    if scheduled.get("reason") != "Unschedulable" or _TOO_EARLY.search(words):
        return None

    # The scheduler lists one objection for every node, GPU or not, so its words alone are
    # ambiguous. The count of free units settles it where it is known.
    capacity = scene.capacity
    no_device, no_room = _NO_DEVICE.search(words), _NO_ROOM.search(words)
    if capacity and capacity.total < scene.units:
        return _no_node(scene, words)
    if capacity and capacity.free < scene.units:
        return _all_busy(words)
    if no_room and (capacity or not no_device):
        what = {"cpu": "CPU", "memory": "memory"}.get(no_room[1], "room")
        return pending(
            Reason.INSUFFICIENT_RESOURCES,
            f"No machine with this GPU has enough free {what} for it. It starts when one has; "
            "to start sooner, stop it and give it less CPU or memory.",
            words,
        )
    return _all_busy(words) if no_device else _no_node(scene, words)


def _all_busy(words: str) -> Finding:
    return pending(
        Reason.WAITING_FOR_GPU,
        "All GPUs of this kind are busy. The project's quota is fine, and it starts by itself "
        "when one is free. You can wait, or release it and pick another product.",
        words,
    )


def _no_node(scene: Scene, words: str) -> Finding:
    return pending(
        Reason.NO_MATCHING_NODE,
        "No machine that is in service offers this product, so waiting may not help. "
        f"Tell {scene.contact}, or release it and pick another product.",
        words,
    )

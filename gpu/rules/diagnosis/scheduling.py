"""Diagnose a pod for which the scheduler has found no node."""

import re

from gpu.rules.diagnosis.snapshots import Diagnosis, RunSnapshot, pending
from gpu.rules.kube.objects import Obj, condition, created, dig, seconds_since
from gpu.rules.states import Reason

_NO_DEVICE = re.compile(r"cannot allocate all claims|Insufficient \S+/\S+")
_LACKING_DEVICE = re.compile(r"Insufficient (\S+/\S*\w)")
_NO_ROOM = re.compile(r"Insufficient (cpu|memory|ephemeral-storage)|Too many pods")
_NO_VOLUME = re.compile(r"persistentvolumeclaim|persistent volume|volume node affinity", re.I)
#: Volcano's message when it cannot place a whole gang, whatever the cause.
_NO_GANG = re.compile(r"tasks in gang unschedulable|pod group is not ready")
#: The scheduler has not seen the pod's claim yet, or the one that will replace a deleted claim.
_TOO_EARLY = re.compile(
    r"ResourceClaim not created yet|resourceclaim.* (not found|is being deleted)", re.IGNORECASE
)

#: Seconds after which a scheduler that has not reported on a pod is assumed not to be running.
_SCHEDULER_TIMEOUT = 60
#: Seconds within which a cloud usually delivers a machine.
_CLOUD_TIMEOUT = 15 * 60


def diagnose_scheduling(pod: Obj, snapshot: RunSnapshot) -> Diagnosis | None:
    scheduled = condition(pod, "PodScheduled")
    detail, age = scheduled.get("message", ""), seconds_since(created(pod), snapshot.now)
    scheduler = dig(pod, "spec", "schedulerName") or "default-scheduler"
    if not scheduled and scheduler != "default-scheduler" and age > _SCHEDULER_TIMEOUT:
        message = (
            f"Nothing has tried to place it: the scheduler “{scheduler}” does not seem to be "
            f"running. Tell {snapshot.contact}."
        )
        return pending(Reason.NO_MATCHING_NODE, message)
    if scheduled.get("reason") != "Unschedulable" or _TOO_EARLY.search(detail):
        return None
    if _NO_VOLUME.search(detail) and not (_NO_DEVICE.search(detail) or _NO_ROOM.search(detail)):
        message = (
            "One of its volumes is not ready, or cannot be reached from the machines that suit "
            f"it. If that lasts, tell {snapshot.contact}."
        )
        return pending(Reason.WAITING_FOR_VOLUME, message, detail)
    if extra := _lacking_extra_resource(snapshot, detail):
        message = (
            f"This product comes with the device {extra}, and no machine that suits it "
            f"has one free. It starts when one has. If that lasts, tell {snapshot.contact}."
        )
        return pending(Reason.INSUFFICIENT_RESOURCES, message, detail)
    if not snapshot.definition.gpus:
        return _without_gpu(snapshot, detail)
    return (
        _on_demand(snapshot, detail, age)
        if snapshot.on_demand
        else _on_fixed_nodes(snapshot, detail)
    )


def _lacking_extra_resource(snapshot: RunSnapshot, detail: str) -> str:
    """Return the product's extra resource that keeps the pod waiting although a GPU is free."""
    lacking = set(_LACKING_DEVICE.findall(detail))
    extras, gpus = lacking & set(snapshot.extra_resources), snapshot.definition.gpus
    has_free_gpu = snapshot.capacity and gpus and snapshot.capacity.workers(gpus, now=True)
    return min(extras) if extras and (has_free_gpu or lacking == extras) else ""


def _on_fixed_nodes(snapshot: RunSnapshot, detail: str) -> Diagnosis:
    # The scheduler lists one objection for every node, with or without a GPU, so its message alone
    # is ambiguous. The count of free units decides, where it is known.
    capacity, gpus = snapshot.capacity, snapshot.definition.gpus
    no_device, no_room = _NO_DEVICE.search(detail), _NO_ROOM.search(detail)
    unplaced = max(1, sum(not dig(pod, "spec", "nodeName") for pod in snapshot.live_pods))
    if capacity and capacity.workers(gpus) < snapshot.definition.workers:
        return _no_node(snapshot, detail)
    if capacity and capacity.free < gpus * unplaced:
        return _all_busy(detail)
    if capacity and capacity.workers(gpus, now=True) < unplaced:
        each = " for each worker" if unplaced > 1 else ""
        return pending(
            Reason.WAITING_FOR_GPU,
            f"{capacity.free} GPUs of this kind are free, but not {gpus} on one machine{each}. It "
            "starts when there is room; with fewer GPUs it could start sooner.",
            detail,
        )
    if no_room and (capacity or not no_device):
        what = {"cpu": "CPU", "memory": "memory"}.get(no_room[1], "room")
        return pending(
            Reason.INSUFFICIENT_RESOURCES,
            f"No machine with this GPU has enough free {what} for it. It starts when one has; "
            "to start sooner, stop it and give it less CPU or memory.",
            detail,
        )
    return _all_busy(detail) if no_device or _NO_GANG.search(detail) else _no_node(snapshot, detail)


def _without_gpu(snapshot: RunSnapshot, detail: str) -> Diagnosis:
    if _NO_ROOM.search(detail) or _NO_GANG.search(detail):
        message = (
            "No machine has enough free CPU or memory for it. It starts when one has; to start "
            "sooner, stop it and give it less."
        )
        return pending(Reason.INSUFFICIENT_RESOURCES, message, detail)
    message = f"No machine in service takes work that has no GPU. Tell {snapshot.contact}."
    return pending(Reason.NO_MATCHING_NODE, message, detail)


def _on_demand(snapshot: RunSnapshot, detail: str, age: float) -> Diagnosis:
    message = (
        "No machine with this GPU is free, so the cluster is asking its cloud for one. That "
        "usually takes a few minutes."
        if age < _CLOUD_TIMEOUT
        else "The cloud has not delivered a machine with this GPU yet. The cloud account's own "
        f"GPU quota may be used up, or the cloud may have none left. Tell {snapshot.contact}."
    )
    return pending(Reason.WAITING_FOR_GPU, message, detail)


def _all_busy(detail: str) -> Diagnosis:
    return pending(
        Reason.WAITING_FOR_GPU,
        "The GPUs of this kind are busy. The project's quota is fine, and it starts by itself "
        "when enough are free. You can wait, or release it and pick another product.",
        detail,
    )


def _no_node(snapshot: RunSnapshot, detail: str) -> Diagnosis:
    return pending(
        Reason.NO_MATCHING_NODE,
        "The machines that are in service cannot give it these GPUs, so waiting may not help. "
        f"Tell {snapshot.contact}, or release it and pick another product.",
        detail,
    )

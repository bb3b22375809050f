"""A KubeVirt virtual machine."""

import re

from gpu.rules.diagnosis.admission import diagnose_refusal
from gpu.rules.diagnosis.containers import HELD
from gpu.rules.diagnosis.scene import Finding, Scene, pending
from gpu.rules.diagnosis.scheduling import diagnose_scheduling
from gpu.rules.objects import Obj, condition, dig, each, name_of
from gpu.rules.ownership import of_kind
from gpu.rules.states import Reason, State, Status

_EDIT = "Release it, and launch it again with another image."
_BOOTING = (Reason.STARTING, "The machine is starting.")
_RESTARTING = (Reason.STARTING, "The machine is restarting. Its disk is kept.")
_PREPARING = (Reason.STARTING, "Its disk is being made from the image, which takes some minutes.")
_UNPULLABLE = (Reason.IMAGE_PULL_FAILED, f"Its image could not be downloaded. {HELD} {_EDIT}")

#: By the machine's `printableStatus`.
_WAITS = {
    "Provisioning": _PREPARING,
    "WaitingForVolumeBinding": _PREPARING,
    "Stopping": _RESTARTING,
    "Terminating": _RESTARTING,
    "Paused": (Reason.PAUSED, f"Someone has paused it. {HELD} Stop it and start it to resume."),
    "ErrImagePull": _UNPULLABLE,
    "ImagePullBackOff": _UNPULLABLE,
    "DataVolumeError": (Reason.DISK_FAILED, f"Its disk could not be made from the image. {_EDIT}"),
    "ErrorPvcNotFound": (Reason.DISK_FAILED, f"Its disk is missing from the cluster. {_EDIT}"),
    "CrashLoopBackOff": (Reason.CRASHING, f"The machine keeps failing to boot. {HELD} {_EDIT}"),
    "Unknown": (Reason.NODE_UNREACHABLE, "KubeVirt has lost touch with the machine's host."),
}


def instance_of(scene: Scene) -> Obj:
    return next(iter(of_kind(scene.objects, "VirtualMachineInstance")), {})


def address_of_machine(scene: Scene) -> str:
    return dig(instance_of(scene), "status", "interfaces", 0, "ipAddress") or ""


def diagnose_machine(scene: Scene) -> Finding:
    machine, instance = scene.controller or {}, instance_of(scene)
    printable = dig(machine, "status", "printableStatus")
    if printable in ("Running", "Migrating") and dig(instance, "status", "phase") == "Running":
        return _running(scene)
    if trouble := _disk_trouble(machine, scene):
        message = f"Its disk could not be made. {HELD} Show this to {scene.contact}: {trouble}"
        return pending(Reason.DISK_FAILED, message, trouble)
    if printable in _WAITS:
        conditions = each(instance, "status", "conditions") + each(machine, "status", "conditions")
        words = next((c["message"] for c in reversed(conditions) if c.get("message")), printable)
        return pending(*_WAITS[printable], words)
    if scene.live_pods:
        return diagnose_scheduling(scene.live_pods[-1], scene) or pending(*_BOOTING)

    # Over quota, it says only that it is starting. The refusal is on the instance.
    synchronized = condition(instance, "Synchronized")
    refusal = synchronized.get("message") if synchronized.get("reason") == "FailedCreate" else ""
    refusal = refusal or (instance and scene.last_event(instance, "FailedCreate"))
    refusal = refusal or condition(machine, "Failure").get("message")
    return diagnose_refusal(refusal, scene) if refusal else pending(*_BOOTING)


def _disk_trouble(machine: Obj, scene: Scene) -> str:
    """The machine says only that it is being provisioned, however that is going."""
    name = dig(machine, "spec", "template", "spec", "volumes", 0, "dataVolume", "name")
    disks = (disk for disk in of_kind(scene.namespace, "DataVolume") if name_of(disk) == name)
    for found in (found for disk in disks for found in each(disk, "status", "conditions")):
        if found.get("status") != "True" and re.search("Err|Fail", found.get("reason", "")):
            return str(found.get("message") or found["reason"])
    return ""


def _running(scene: Scene) -> Finding:
    address = address_of_machine(scene)
    message = f"It is running at {address}." if address else "It is running, with no address yet."
    if not scene.definition.ssh_keys:
        message += " It was given no SSH key, so only a login that its image has will work."
    return Finding(Status(State.RUNNING, Reason.READY, message))

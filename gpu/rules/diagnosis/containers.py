"""A pod that has its node and its GPU."""

from datetime import datetime, timedelta

from gpu.rules.diagnosis.scene import Finding, Scene, pending
from gpu.rules.objects import Obj, condition, dig, holds, moment, seconds_since, uid_of
from gpu.rules.states import Kind, Reason, State, Status

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NODE_FAULTS = ("FailedPrepareDynamicResources", "FailedCreatePodSandBox", "FailedMount")
#: A kubelet repeats a warning that still holds at least this often.
_REPEAT = timedelta(minutes=6)

#: A container in a crash loop is "ready" for a moment on each lap. It has recovered only when
#: it has outlived its last attempt by this many seconds, or has run for a minute.
_RECOVERY = 10
_STEADY = 60

HELD = "It still holds its GPU."


def container_of(pod: Obj) -> Obj:
    return dig(pod, "status", "containerStatuses", 0) or {}


def last_exit(pod: Obj) -> Obj:
    container = container_of(pod)
    return dig(container, "state", "terminated") or dig(container, "lastState", "terminated") or {}


def diagnose_container(pod: Obj, scene: Scene) -> Finding:
    container = container_of(pod)
    waiting = dig(container, "state", "waiting") or {}
    words = waiting.get("message") or waiting.get("reason", "")
    if waiting.get("reason") in _PULL_FAILURES:
        return pending(
            Reason.IMAGE_PULL_FAILED,
            f"The image could not be downloaded. {HELD} Check the image's name and, if it is "
            "private, the project's login under Secrets. Stop it, edit it and start it again.",
            words,
        )
    if waiting.get("reason") in _START_FAILURES:
        return pending(
            Reason.CRASHING,
            f"The container could not be started. {HELD} Check that the command exists in the "
            "image. Stop it, edit it and start it again.",
            words,
        )
    if scene.definition.kind == Kind.JOB:
        if last_exit(pod).get("exitCode") and not dig(container, "state", "running"):
            return retrying(pod)
    elif last_exit(pod) and not _has_recovered(container, scene.now):
        return _crashing(pod)
    if holds(pod, "Ready") or dig(container, "state", "terminated"):
        return Finding(Status(State.RUNNING, Reason.READY, "It is running."))
    if dig(container, "state", "running") and dig(pod, "spec", "containers", 0, "ports"):
        port = pod["spec"]["containers"][0]["ports"][0]["containerPort"]
        return pending(
            Reason.STARTING,
            f"It has started, and does not answer on port {port} yet. If that lasts, check in "
            "the log that it listens on 0.0.0.0 and on that port.",
            scene.last_event(pod, "Unhealthy"),
        )
    if fault := _node_fault(pod, scene):
        message = f"Its machine could not prepare it, through no fault of yours. {HELD} "
        return pending(Reason.NODE_FAULT, f"{message}Tell {scene.contact}.", fault)
    return pending(
        Reason.STARTING,
        "It has its GPU, and its image is being fetched. A large image takes some minutes.",
    )


def _node_fault(pod: Obj, scene: Scene) -> str:
    """A failure to prepare the pod that has gone on for a minute, and is still being reported."""
    placed_at = condition(pod, "PodScheduled").get("lastTransitionTime")
    for event in scene.events.get(uid_of(pod), ()):
        latest = moment(event.get("lastTimestamp")) or scene.now
        lasting = seconds_since(placed_at, latest) > _STEADY
        if event.get("reason") in _NODE_FAULTS and lasting and scene.now - latest < _REPEAT:
            return str(event.get("message", event["reason"]))
    return ""


def retrying(pod: Obj) -> Finding:
    code = last_exit(pod).get("exitCode")
    how = "was cut short" if code is None else f"ended with exit code {code}"
    return pending(Reason.RETRYING, f"An attempt {how}. It is tried again after a short pause.")


def _has_recovered(container: Obj, now: datetime) -> bool:
    started = dig(container, "state", "running", "startedAt")
    if not started:
        return False
    last = container["lastState"]["terminated"]
    lasted = seconds_since(last.get("startedAt"), moment(last.get("finishedAt")) or now)
    return seconds_since(started, now) >= (0 if lasted > _STEADY else lasted + _RECOVERY)


def _crashing(pod: Obj) -> Finding:
    ended = last_exit(pod)
    code, restarts = ended.get("exitCode"), container_of(pod).get("restartCount", 0)
    tally = f"exit code {code}, {restarts} restart{'' if restarts == 1 else 's'}"
    words = ended.get("message") or f"The container ended with reason {ended.get('reason')}."
    if ended.get("reason") == "OOMKilled":
        limit = dig(pod, "spec", "containers", 0, "resources", "limits", "memory")
        return pending(
            Reason.OUT_OF_MEMORY,
            f"It ran out of its {limit} of RAM, which is not the GPU's memory ({tally}). {HELD} "
            "Stop it, give it more memory and start it again.",
            words,
        )
    advice = (
        "A service has to keep running: give it a command that does not end."
        if code == 0
        else "Read the log, then stop it, edit it and start it again."
    )
    return pending(Reason.CRASHING, f"Its command keeps ending ({tally}). {HELD} {advice}", words)

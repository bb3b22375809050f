"""A pod that has its node and its GPU."""

from datetime import datetime

from gpu.rules.diagnosis.scene import Finding, Scene, pending
from gpu.rules.objects import Obj, condition, dig, moment, seconds_since
from gpu.rules.states import Reason, State, Status

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")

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
            f"The image could not be downloaded. {HELD} Check the image's name and that it is "
            "public. Stop it, edit it and start it again.",
            words,
        )
    if waiting.get("reason") in _START_FAILURES:
        return pending(
            Reason.CRASHING,
            f"The container could not be started. {HELD} Check that the command exists in the "
            "image. Stop it, edit it and start it again.",
            words,
        )
    if last_exit(pod) and not _has_recovered(container, scene.now):
        return _crashing(pod)
    if condition(pod, "Ready").get("status") == "True":
        return Finding(Status(State.RUNNING, Reason.READY, "It is running."))
    if dig(container, "state", "running") and dig(pod, "spec", "containers", 0, "ports"):
        port = pod["spec"]["containers"][0]["ports"][0]["containerPort"]
        return pending(
            Reason.STARTING,
            f"It has started, and does not answer on port {port} yet. If that lasts, check in "
            "the log that it listens on 0.0.0.0 and on that port.",
            scene.last_event(pod, "Unhealthy"),
        )
    return pending(
        Reason.STARTING,
        "It has its GPU, and its image is being fetched. A large image takes some minutes.",
        scene.last_event(pod, "FailedPrepareDynamicResources")
        or scene.last_event(pod, "FailedCreatePodSandBox"),
    )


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

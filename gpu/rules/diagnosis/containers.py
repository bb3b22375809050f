"""Diagnose the container of a pod that already has its node and its GPU."""

import re
from datetime import datetime, timedelta

from gpu.rules.diagnosis.admission import rejection
from gpu.rules.diagnosis.root import (
    NO_USER_NAMESPACE,
    has_user_namespace,
    permission_failure,
    why_root_is_refused,
)
from gpu.rules.diagnosis.snapshots import Diagnosis, RunSnapshot, is_marked_not_ready, pending
from gpu.rules.kube.objects import (
    Obj,
    condition,
    condition_is_true,
    dig,
    each,
    labels_of,
    moment,
    name_of,
    seconds_since,
    uid_of,
)
from gpu.rules.states import Kind, Reason, State, Status
from gpu.rules.storage.sources import CHECKOUT_PREFIX, commit_in
from gpu.rules.text.names import CONTAINER
from gpu.rules.workloads.definitions import DEFAULT_GRACE

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NODE_FAULTS = ("FailedPrepareDynamicResources", "FailedCreatePodSandBox", "FailedMount")
#: How the container runtime, a shell and Jupyter itself each report that JupyterLab is missing.
_NO_JUPYTER = re.compile(
    r'.*("jupyter": executable file not|jupyter: not found|`jupyter-lab` not found).*'
)
#: A kubelet repeats a warning event at least this often while the problem lasts.
_EVENT_REPEAT_INTERVAL = timedelta(minutes=6)

#: A container in a crash loop is "ready" for a moment after each restart. It has recovered only
#: once it has run `_RECOVERY_SECONDS` longer than its last attempt did, or if that attempt itself
#: ran for more than `_STEADY_SECONDS`.
_RECOVERY_SECONDS = 10
_STEADY_SECONDS = 60
#: The readiness probe takes at least this long to give up on a container that was ready.
_UNREADY_SECONDS = 8


def stuck(snapshot: RunSnapshot, reason: Reason, cause: str, advice: str, detail: str) -> Diagnosis:
    """Return the diagnosis for a workload that cannot run but still holds its GPU or quota."""
    held = "holds its GPU" if snapshot.definition.gpus else "counts against the quota"
    message = f"{cause} It still {held}. {advice}".rstrip()
    return Diagnosis(Status(State.PENDING, reason, message, detail), cause=cause)


def container_of(pod: Obj) -> Obj:
    """The status of the workload's own container. A webhook may have added others."""
    return _main_container(each(pod, "status", "containerStatuses"))


def _main_container(containers: list[Obj]) -> Obj:
    named = (container for container in containers if container.get("name") == CONTAINER)
    # KubeVirt chooses the container names in a virtual machine's pod, so fall back to the first.
    return next(named, containers[0] if containers else {})


def has_sidecars(pod: Obj) -> bool:
    return len(each(pod, "status", "containerStatuses")) > 1


def rank_of(pod: Obj) -> str:
    """Return the index of the worker that this pod runs, counted from 0."""
    labels = labels_of(pod)
    index = "batch.kubernetes.io/job-completion-index"
    return str(labels.get(index) or labels.get("volcano.sh/task-index") or "0")


def last_exit(pod: Obj) -> Obj:
    container = container_of(pod)
    return dig(container, "state", "terminated") or dig(container, "lastState", "terminated") or {}


def runtime_message(ended: Obj) -> str:
    """Return the container runtime's reason for ending a container, if it gave one.

    If the command itself failed, `message` holds the end of its log, and the result is empty.
    """
    return "" if ended.get("reason") in ("Error", "OOMKilled") else str(ended.get("message", ""))


def diagnose_container(pod: Obj, snapshot: RunSnapshot) -> Diagnosis:
    container = container_of(pod)
    waiting = dig(container, "state", "waiting") or {}
    detail = waiting.get("message") or waiting.get("reason", "")
    if snapshot.definition.run_as_root and not has_user_namespace(pod):
        detail = f"Pod {name_of(pod)} has no user namespace."
        return Diagnosis(rejection(detail, snapshot.contact, NO_USER_NAMESPACE))
    if waiting.get("reason") in _PULL_FAILURES:
        return stuck(
            snapshot,
            Reason.IMAGE_PULL_FAILED,
            "The image could not be downloaded.",
            "Check the image's name and, if it is private, the project's login under Secrets. "
            "Stop it, edit it and start it again.",
            detail,
        )
    for error in (
        snapshot.last_event(pod, "FailedCreatePodSandBox"),
        runtime_message(last_exit(pod)),
    ):
        if cause := why_root_is_refused(error, snapshot):
            return Diagnosis(rejection(error, snapshot.contact, cause))
    if missing := _lacks_jupyter(pod, snapshot):
        return stuck(
            snapshot,
            Reason.CRASHING,
            "Its image has no JupyterLab.",
            "Stop it, and choose an image that has, or give it a command that installs and starts "
            "one.",
            missing,
        )
    if waiting.get("reason") in _START_FAILURES:
        return stuck(
            snapshot,
            Reason.CRASHING,
            "The container could not be started.",
            "Check that the command exists in the image. Stop it, edit it and start it again.",
            detail,
        )
    if snapshot.definition.kind == Kind.JOB:
        if last_exit(pod).get("exitCode") and not dig(container, "state", "running"):
            return retrying(pod)
    elif last_exit(pod) and not _has_recovered(container, snapshot.now):
        return _crashing(pod, snapshot)
    is_ready = condition_is_true(pod, "Ready") or (has_sidecars(pod) and container.get("ready"))
    # The node controller's mark says nothing about the container. `lost_nodes` decides on it.
    if is_ready or is_marked_not_ready(pod) or dig(container, "state", "terminated"):
        return Diagnosis(Status(State.RUNNING, Reason.READY, "It is running."))
    port = dig(_main_container(each(pod, "spec", "containers")), "ports", 0, "containerPort")
    if _has_stopped_answering(pod, snapshot):
        return pending(
            Reason.STARTING,
            "Its health path has stopped answering. It is restarted if that lasts for 30 seconds.",
            snapshot.last_event(pod, "Unhealthy"),
        )
    if dig(container, "state", "running") and port:
        return pending(
            Reason.STARTING,
            f"It has started, and does not answer on port {port} yet. If that lasts, check in "
            "the log that it listens on 0.0.0.0 and on that port.",
            snapshot.last_event(pod, "Unhealthy"),
        )
    if fault := node_fault(pod, snapshot):
        cause = "Its machine could not prepare it, through no fault of yours."
        return stuck(snapshot, Reason.NODE_FAULT, cause, f"Tell {snapshot.contact}.", fault)
    if detail := snapshot.last_event(pod, "FailedAttachVolume"):
        return stuck(
            snapshot,
            Reason.WAITING_FOR_VOLUME,
            "One of its volumes cannot be attached yet; another machine may still have it.",
            f"If that lasts, tell {snapshot.contact}.",
            detail,
        )
    got = "its GPU" if snapshot.definition.gpus else "a machine"
    return pending(
        Reason.STARTING,
        f"It has {got}, and its image is being fetched. A large image takes some minutes.",
    )


def _has_stopped_answering(pod: Obj, snapshot: RunSnapshot) -> bool:
    """Return True if a service's container, which is not ready, has been ready since it started."""
    started_at = dig(container_of(pod), "state", "running", "startedAt")
    unready_at = moment(condition(pod, "Ready").get("lastTransitionTime"))
    if not (snapshot.definition.is_restarted_if_unhealthy and started_at and unready_at):
        return False
    return seconds_since(started_at, unready_at) >= _UNREADY_SECONDS


def _lacks_jupyter(pod: Obj, snapshot: RunSnapshot) -> str:
    detail = (last_exit(pod) or dig(container_of(pod), "state", "waiting") or {}).get("message", "")
    found = snapshot.definition.kind == Kind.NOTEBOOK and _NO_JUPYTER.search(detail)
    return found[0] if found else ""


def node_fault(pod: Obj, snapshot: RunSnapshot) -> str:
    """Return the message of a node's lasting failure to prepare the pod, or an empty string.

    The failure must have gone on for a minute, and must still be reported.
    """
    placed_at = condition(pod, "PodScheduled").get("lastTransitionTime")
    for event in snapshot.events.get(uid_of(pod), ()):
        latest = moment(event.get("lastTimestamp")) or snapshot.now
        lasting = seconds_since(placed_at, latest) > _STEADY_SECONDS
        if (
            event.get("reason") in _NODE_FAULTS
            and lasting
            and snapshot.now - latest < _EVENT_REPEAT_INTERVAL
        ):
            return str(event.get("message", event["reason"]))
    return ""


def retrying(pod: Obj) -> Diagnosis:
    code = last_exit(pod).get("exitCode")
    how = "was cut short" if code is None else f"ended with exit code {code}"
    return pending(Reason.RETRYING, f"An attempt {how}. It is tried again after a short pause.")


def _has_recovered(container: Obj, now: datetime) -> bool:
    started = dig(container, "state", "running", "startedAt")
    if not started:
        return False
    last = container["lastState"]["terminated"]
    lasted = seconds_since(last.get("startedAt"), moment(last.get("finishedAt")) or now)
    return seconds_since(started, now) >= (
        0 if lasted > _STEADY_SECONDS else lasted + _RECOVERY_SECONDS
    )


def failed_checkout(ended: Obj) -> tuple[str, str] | None:
    """Return the checkout script's message and git's output, if a failed checkout ended it."""
    sentence, _, detail = str(ended.get("message", "")).partition("\n")
    # The log of a checkout that succeeded starts with the mark too, and names the commit.
    failed = sentence.startswith(CHECKOUT_PREFIX) and not commit_in(sentence)
    return (sentence.removeprefix(CHECKOUT_PREFIX), detail.strip()) if failed else None


def _failed_liveness_probe(pod: Obj, snapshot: RunSnapshot) -> str:
    """Return the kubelet's words if the probe was failing shortly before the container ended."""
    ended = last_exit(pod)
    grace = snapshot.definition.grace_period or DEFAULT_GRACE
    for event in snapshot.events.get(uid_of(pod), ()):
        message, at = str(event.get("message", "")), event.get("lastTimestamp")
        before_end = seconds_since(at, moment(ended.get("finishedAt")) or snapshot.now)
        is_in_time = (
            at and at >= ended.get("startedAt", "") and before_end <= grace + _STEADY_SECONDS
        )
        if message.startswith("Liveness probe failed") and is_in_time:
            return message
    return ""


def _crashing(pod: Obj, snapshot: RunSnapshot) -> Diagnosis:
    ended = last_exit(pod)
    if checkout := failed_checkout(ended):
        advice = "Stop it, edit it and start it again."
        return stuck(snapshot, Reason.SOURCE_FAILED, checkout[0], advice, checkout[1])
    code, restarts = ended.get("exitCode"), container_of(pod).get("restartCount", 0)
    tally = f"exit code {code}, {restarts} restart{'' if restarts == 1 else 's'}"
    detail = runtime_message(ended) or f"The container ended with reason {ended.get('reason')}."
    if ended.get("reason") == "OOMKilled":
        limit = dig(
            _main_container(each(pod, "spec", "containers")), "resources", "limits", "memory"
        )
        return stuck(
            snapshot,
            Reason.OUT_OF_MEMORY,
            f"It ran out of its {limit} of RAM, which is not the GPU's memory ({tally}).",
            "Stop it, give it more memory and start it again.",
            detail,
        )
    if probe := _failed_liveness_probe(pod, snapshot):
        cause = f"Its health path stopped answering, so it was restarted ({tally})."
        return stuck(snapshot, Reason.CRASHING, cause, "Its log may say why.", probe)
    advice = (
        "A service has to keep running: give it a command that does not end."
        if code == 0
        else "Read the log, then stop it, edit it and start it again."
    )
    if denied := permission_failure(ended, snapshot):
        advice, detail = f"{denied[0]} Stop it to edit it.", denied[1]
    return stuck(snapshot, Reason.CRASHING, f"Its command keeps ending ({tally}).", advice, detail)

"""The entry point of diagnosis: do a run's pods exist, do they have nodes, are they running?"""

from dataclasses import replace

from gpu.rules.diagnosis.admission import diagnose_claim, diagnose_refusal
from gpu.rules.diagnosis.allocation import diagnose_allocation
from gpu.rules.diagnosis.containers import diagnose_container, retrying
from gpu.rules.diagnosis.evictions import explain_eviction
from gpu.rules.diagnosis.gangs import diagnose_gate, with_placement_notice
from gpu.rules.diagnosis.lost_nodes import is_unreachable, may_become_unreachable
from gpu.rules.diagnosis.machines import diagnose_machine
from gpu.rules.diagnosis.queues import diagnose_queue
from gpu.rules.diagnosis.scheduling import diagnose_scheduling
from gpu.rules.diagnosis.secrets import diagnose_secret
from gpu.rules.diagnosis.snapshots import AWAITING_SCHEDULER, Diagnosis, RunSnapshot, pending
from gpu.rules.kube.activation import service_account_of
from gpu.rules.kube.objects import (
    Obj,
    condition,
    created,
    dig,
    is_deleting,
    is_terminal,
    seconds_since,
)
from gpu.rules.states import HOLDING, TROUBLED, Kind, Reason, State

#: Seconds within which a new Job has been activated, and its controller has tried again.
_ACTIVATION_SECONDS = 15


def diagnose(snapshot: RunSnapshot) -> Diagnosis:
    """Diagnose a run that is not over. For a job, call `job_outcome` first to check that."""
    for pod in snapshot.pods:
        if is_unreachable(pod, snapshot):
            return pending(
                Reason.NODE_UNREACHABLE,
                "The machine that runs this has stopped answering, so nobody can tell whether it "
                "still runs. It still counts against the project's quota. The operator has been "
                "told; it carries on if the machine comes back.",
                f"Node {pod['spec']['nodeName']} is not ready.",
            )
    in_doubt = any(may_become_unreachable(pod, snapshot) for pod in snapshot.pods)
    return replace(_diagnose_reachable(snapshot), needs_recheck=in_doubt)


def _diagnose_reachable(snapshot: RunSnapshot) -> Diagnosis:
    if snapshot.definition.kind == Kind.VM:
        return diagnose_machine(snapshot)
    if queued := diagnose_queue(snapshot):
        return queued

    done = [pod for pod in snapshot.pods if dig(pod, "status", "phase") == "Succeeded"]
    done = done if snapshot.definition.kind == Kind.JOB else []
    pods = (done + snapshot.live_pods)[-snapshot.definition.workers :]
    findings = [_diagnose_pod(pod, snapshot) for pod in pods]
    if snapshot.history.eviction and snapshot.definition.kind != Kind.JOB:
        # A replacement pod usually gets a node at once. Keep reporting the eviction while it
        # starts, or the owner would never see why the workload restarted.
        findings = [
            _replaced(snapshot) if f.status.reason == Reason.STARTING else f for f in findings
        ]
    if len(pods) < snapshot.definition.workers:
        findings.append(_without_pod(snapshot))
    return with_placement_notice(max(findings, key=_severity), snapshot)


def _severity(finding: Diagnosis) -> tuple[bool, ...]:
    """Return a sort key by which a job takes the state of its worst-off worker."""
    state, reason = finding.status.state, finding.status.reason
    waits = state != State.RUNNING
    return state not in HOLDING, reason in TROUBLED, waits and reason != Reason.STARTING, waits


def _diagnose_pod(pod: Obj, snapshot: RunSnapshot) -> Diagnosis:
    if dig(pod, "spec", "nodeName"):
        return (
            diagnose_allocation(pod, snapshot)
            or diagnose_gate(pod)
            or diagnose_secret(pod, snapshot)
            or diagnose_container(pod, snapshot)
        )
    if _has_terminating_pod(snapshot):
        return _replaced(snapshot)
    return diagnose_claim(pod, snapshot) or diagnose_scheduling(pod, snapshot) or AWAITING_SCHEDULER


def _has_terminating_pod(snapshot: RunSnapshot) -> bool:
    """Return True if an old pod of this run is terminating, and still holds quota and a GPU."""
    return any(is_deleting(pod) and not is_terminal(pod) for pod in snapshot.pods)


def _without_pod(snapshot: RunSnapshot) -> Diagnosis:
    if (failure := _creation_failure(snapshot)) and not _has_terminating_pod(snapshot):
        return diagnose_refusal(failure, snapshot)
    lost = [pod for pod in snapshot.pods if pod not in snapshot.live_pods]
    if snapshot.definition.kind != Kind.JOB:
        return _replaced(snapshot) if lost else AWAITING_SCHEDULER
    failed = [pod for pod in lost if dig(pod, "status", "phase") != "Succeeded"]
    if snapshot.definition.retries and (eviction := explain_eviction(snapshot)):
        return pending(Reason.RETRYING, f"{eviction[0]} It is tried again shortly.", eviction[1])
    return retrying(failed[-1]) if failed and snapshot.definition.retries else AWAITING_SCHEDULER


def _creation_failure(snapshot: RunSnapshot) -> str:
    controller = snapshot.controller or {}
    if controller.get("kind") == "Job":
        # A Job reports this only in events. An event older than the Job's newest pod is obsolete.
        newest = snapshot.pods[-1] if snapshot.pods and snapshot.definition.workers == 1 else None
        refusal = snapshot.last_event(controller, "FailedCreate", after=newest)
        # A Job that is activated by creating its ServiceAccount first fails to create a pod,
        # because the ServiceAccount does not exist yet. Ignore that error while the Job is new.
        is_new = seconds_since(created(controller), snapshot.now) < _ACTIVATION_SECONDS
        return (
            "" if is_new and f'"{service_account_of(controller)}" not found' in refusal else refusal
        )
    failure = condition(controller, "ReplicaFailure")
    return str(failure.get("message", "")) if failure.get("status") == "True" else ""


def _replaced(snapshot: RunSnapshot) -> Diagnosis:
    if eviction := explain_eviction(snapshot):
        message = (
            f"{eviction[0]} The cluster is starting a new container. Files that it wrote outside "
            "a volume are lost."
        )
        return pending(Reason.EVICTED, message, eviction[1])
    causes = (
        dig(pod, "status", "message") or condition(pod, "DisruptionTarget").get("message")
        for pod in snapshot.pods
    )
    return pending(
        Reason.EVICTED,
        "Its container was removed from its machine, and the cluster is starting a new one. "
        "Files that it wrote outside a volume are lost. There is nothing to do but wait.",
        next(filter(None, causes), "The pod was deleted."),
    )

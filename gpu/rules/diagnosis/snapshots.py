"""The input of a diagnosis, `RunSnapshot`, and its result, `Diagnosis`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gpu.rules.catalog.products import Capacity, Replacement
from gpu.rules.kube.activation import is_controller
from gpu.rules.kube.objects import (
    Obj,
    condition,
    created,
    dig,
    is_deleting,
    is_owned_by,
    is_terminal,
    uid_of,
)
from gpu.rules.kube.ownership import of_kind
from gpu.rules.states import Reason, State, Status
from gpu.rules.workloads.definitions import Definition


@dataclass(frozen=True)
class PodHistory:
    """Facts about a run's pods, stored because pods get deleted or have their status reset."""

    #: The rank of each pod whose container was seen to start, by the pod's UID.
    started: dict[str, str] = field(default_factory=dict)
    #: By UID, each pod that its node could not start: `node`, the cluster's `words`, and whether
    #: the kubelet `refused` it or only failed to prepare it.
    faults: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Why the last pod was evicted, until another has started: a `cause` and the cluster's `words`.
    eviction: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RunSnapshot:
    """One run's Kubernetes objects and their context at one moment."""

    now: datetime
    #: This run's objects and no others, so that an earlier run's trouble is never reported.
    objects: Sequence[Obj]
    #: Warning events, by the UID of the object that they concern.
    events: Mapping[str, Sequence[Obj]] = field(default_factory=dict)
    #: Everything in the namespace, to tell a full quota from one whose count lags.
    namespace: Sequence[Obj] = ()
    #: None where the portal may not see the cluster's hardware.
    capacity: Capacity | None = None
    definition: Definition = field(default_factory=lambda: Definition(image=""))
    #: Nodes for this product are started when a pod needs one.
    on_demand: bool = False
    contact: str = "your operator"
    #: A job's `Run.runtimes`.
    runtimes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    history: PodHistory = field(default_factory=PodHistory)
    #: Set if this run takes the place of an earlier run of the same launch.
    replacement: Replacement = field(default_factory=Replacement)
    #: Above 0 if the portal itself starts the job's workers together. See `gangs`.
    placement_timeout: int = 0
    #: Those workers have been allowed to start.
    gate_is_open: bool = False
    #: The names of the resources that its pods ask for besides GPUs, CPU and memory.
    extra_resources: Collection[str] = ()

    @property
    def controller(self) -> Obj | None:
        return next(filter(is_controller, self.objects), None)

    def companion(self, kind: str) -> Obj:
        """Return the object that Kueue or Volcano made for this run's Job, or an empty dict.

        Such an object has none of the portal's labels, so it is found by its owner.
        """
        job, candidates = self.controller, of_kind(self.namespace, kind)
        return next((obj for obj in candidates if job and is_owned_by(obj, job)), {})

    @property
    def pods(self) -> list[Obj]:
        return sorted(of_kind(self.objects, "Pod"), key=created)

    @property
    def live_pods(self) -> list[Obj]:
        return [pod for pod in self.pods if not is_deleting(pod) and not is_terminal(pod)]

    def last_event(self, obj: Obj, reason: str, after: Obj | None = None) -> str:
        """Return the message of the latest warning about `obj` that has this reason.

        Return an empty string if there is none, or if the object `after` was created since.
        """
        events = [e for e in self.events.get(uid_of(obj), ()) if e.get("reason") == reason]
        latest = max(events, key=_time_of, default={})
        return "" if after and _time_of(latest) <= created(after) else latest.get("message", "")


def _time_of(event: Obj) -> str:
    return event.get("lastTimestamp") or created(event)


@dataclass(frozen=True)
class Diagnosis:
    #: A state that holds no entitlement, such as `failed`, takes effect only after the run's
    #: objects have been deleted.
    status: Status
    #: The cause is gone, but Kubernetes is backing off and may not retry for minutes.
    needs_backoff_reset: bool = False
    #: What is wrong, without the message's advice. The warning of a stop quotes this. Empty if
    #: the whole message can be quoted.
    cause: str = ""
    #: The diagnosis can change as time passes, even if the run's objects do not.
    needs_recheck: bool = False


def pending(
    reason: Reason, message: str, detail: str = "", *, reset_backoff: bool = False
) -> Diagnosis:
    return Diagnosis(Status(State.PENDING, reason, message, detail), reset_backoff)


AWAITING_SCHEDULER = pending(Reason.STARTING, "The cluster is finding a machine for it.")


def node_is_lost(pod: Obj) -> bool:
    """Return True if the pod's node has missed its heartbeats. This needs no right to read nodes.

    The node may be back in a moment. Use `lost_nodes.is_unreachable` for what users are told.
    """
    is_evicted = condition(pod, "DisruptionTarget").get("reason") == "DeletionByTaintManager"
    return is_marked_not_ready(pod) or is_evicted


def is_marked_not_ready(pod: Obj) -> bool:
    """Only the node controller marks a pod as not ready while its containers are ready."""
    return (
        condition(pod, "Ready").get("status") == "False"
        and condition(pod, "ContainersReady").get("status") == "True"
        and not dig(pod, "spec", "readinessGates")
    )

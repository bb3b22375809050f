"""The simulated kubelet, which advances each pod's status one step at a time."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from portal.sandbox.nodes import hardware
from portal.sandbox.nodes.commands.environment import with_secret_values
from portal.sandbox.nodes.commands.shell import trace_container
from portal.sandbox.nodes.gpus.devices import Devices
from portal.sandbox.nodes.informer import Informer, key_of
from portal.sandbox.nodes.pods import next_step
from portal.sandbox.nodes.runtime.containers import SimulatedContainer
from portal.sandbox.nodes.runtime.events import warn
from portal.sandbox.nodes.runtime.pod_status import FINISHED
from portal.sandbox.nodes.runtime.volumes import mount_failures
from portal.sandbox.nodes.workqueue import RetryQueue
from portal.sandbox.services.kubeapi import KubeApi, Object

MANUAL = "sandbox/manual"
NAMESPACES = "/api/v1/namespaces"


class Kubelet:
    def __init__(self, api: KubeApi, devices: Devices) -> None:
        self._api = api
        self._devices = devices
        self._queue = RetryQueue(self._sync)
        self._pods = Informer(
            api, "/api/v1/pods", self._pod_changed, fieldSelector="spec.nodeName!="
        )
        self._nodes = Informer(
            api,
            hardware.NODES,
            partial(self._node_or_namespace_changed, lambda pod: pod["spec"]["nodeName"]),
            labelSelector=hardware.SIMULATED,
        )
        self._namespaces = Informer(
            api,
            NAMESPACES,
            partial(self._node_or_namespace_changed, lambda pod: pod["metadata"]["namespace"]),
        )
        self._secrets = Informer(api, "/api/v1/secrets", self._secret_changed)

    def start(self) -> None:
        for informer in (self._nodes, self._namespaces, self._secrets, self._pods):
            informer.start()
        self._devices.forget_all_but(self._pods.all())
        self._queue.start(workers=4)

    def placed(self) -> list[tuple[Object, list[Object]]]:
        """Return each node that is not offline, with its pods."""
        pods = defaultdict(list)
        for pod in self._pods.all():
            pods[pod["spec"]["nodeName"]].append(pod)
        return [(n, pods[key_of(n)]) for n in self._nodes.all() if not hardware.is_offline(n)]

    def _pod_changed(self, before: Object | None, after: Object | None) -> None:
        if after:
            self._queue.add(key_of(after))
        elif before:
            self._devices.forget(before)

    def _secret_changed(self, _: Object | None, secret: Object | None) -> None:
        if secret:
            for pod in self._pods.all():
                same_namespace = pod["metadata"]["namespace"] == secret["metadata"]["namespace"]
                if same_namespace and pod["status"]["phase"] == "Pending":
                    self._queue.add(key_of(pod))

    def _node_or_namespace_changed(
        self, place_of: Callable[[Object], str], _: Object | None, place: Object | None
    ) -> None:
        if place:
            for pod in self._pods.all():
                if place_of(pod) == key_of(place):
                    self._queue.add(key_of(pod))

    def _sync(self, key: str) -> None:
        """Make at most one write. The write's watch event queues the pod again for the next."""
        pod = self._pods.get(key)
        if not pod or not self._is_ours(pod):
            return
        if pod["status"]["phase"] not in FINISHED:
            self._advance(pod)
        elif _awaits_kubelet(pod) and self._is_still_ours(pod):
            self._api.delete(
                hardware.pod_path(pod),
                gracePeriodSeconds=0,
                preconditions={name: pod["metadata"][name] for name in ("uid", "resourceVersion")},
            )

    def _advance(self, pod: Object) -> None:
        find_secret = partial(self._find_secret, pod)
        specs = [with_secret_values(spec, find_secret) for spec in pod["spec"]["containers"]]
        traces = [
            (spec, trace_container(pod, spec, partial(self._devices.gpus_of, pod, spec)), error)
            for spec, error in specs
        ]
        failures = list(mount_failures(pod, find_secret))
        for failure in failures:
            about = {"apiVersion": "v1", "kind": "Pod", **pod}
            warn(self._api, about, "FailedMount", failure, source="kubelet")
        now = time.time()
        containers = [
            SimulatedContainer(pod, spec, trace, now, error) for spec, trace, error in traces
        ]
        step = next_step(pod, containers, now, mounted=not failures)
        if step.status.items() <= pod["status"].items():
            self._queue.add(key_of(pod), step.changes_at - now)
        # A first start skips the live check: the watches caught up while the pod was scheduled.
        elif "startTime" not in pod["status"] or self._is_still_ours(pod):
            unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            path = f"{hardware.pod_path(pod)}/status"
            self._api.patch(path, {"metadata": unchanged, "status": step.status})

    def _find_secret(self, pod: Object, name: str) -> Object | None:
        """Read from the API server, as the watch may not have a Secret that was just created."""
        return self._api.find(f"{NAMESPACES}/{pod['metadata']['namespace']}/secrets/{name}")

    def _is_ours(self, pod: Object) -> bool:
        node = self._nodes.get(pod["spec"]["nodeName"])
        return _may_act(pod, node, self._namespaces.get(pod["metadata"]["namespace"]))

    def _is_still_ours(self, pod: Object) -> bool:
        """Like `_is_ours`, but read from the API server.

        If a test annotates a node or namespace and then deletes a pod, the pod's watch event can
        arrive before the annotation's.
        """
        node = self._api.find(f"{hardware.NODES}/{pod['spec']['nodeName']}")
        return _may_act(pod, node, self._api.find(f"{NAMESPACES}/{pod['metadata']['namespace']}"))


def is_manual(obj: Object) -> bool:
    return MANUAL in obj["metadata"].get("annotations", {})


def _may_act(pod: Object, node: Object | None, namespace: Object | None) -> bool:
    if not node or not namespace or hardware.is_offline(node):
        return False
    return not is_manual(pod) and not is_manual(namespace)


def _awaits_kubelet(pod: Object) -> bool:
    """Return True if a deleted pod that has ended stays until its kubelet deletes it.

    The API server first saves a grace period of zero, and then removes the pod. If it dies between
    the two, the pod has to be deleted again. One that finalizers keep goes with the last of them.
    """
    metadata = pod["metadata"]
    is_kept = not metadata.get("deletionGracePeriodSeconds") and metadata.get("finalizers")
    return "deletionTimestamp" in metadata and not is_kept

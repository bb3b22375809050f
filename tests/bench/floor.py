"""The baseline for launches: a bare client that creates the objects and watches the pods."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from portal.sandbox.services.kubeapi import KubeApi, Object
from tests.support.waiting import eventually

NAMESPACE = "floor"
_HOME = f"/api/v1/namespaces/{NAMESPACE}"
_CLAIMS = f"/apis/resource.k8s.io/v1/namespaces/{NAMESPACE}/resourceclaims"
#: As many as a worker has threads. More would add TLS handshakes to the baseline's time.
_CONNECTIONS = 16

#: The objects of one workload.
Launch = list[Object]


class TwinNamespace:
    """A copy of a project's namespace, which the portal does not manage."""

    def __init__(self, kube: KubeApi, name: str, twin_of: str) -> None:
        self.name, self._kube, self._home = name, kube, f"/api/v1/namespaces/{name}"
        original = f"/api/v1/namespaces/{twin_of}"
        labels = kube.get(original)["metadata"]["labels"]
        security = {key: value for key, value in labels.items() if key.startswith("pod-security.")}
        self._apply("Namespace", {"name": name, "labels": security})
        (quota,) = kube.get(f"{original}/resourcequotas")["items"]
        self._apply("ResourceQuota", {"name": "twin", "namespace": name}, spec=quota["spec"])
        eventually(lambda: kube.find(f"{self._home}/serviceaccounts/default"))
        self.await_empty_quota()

    def await_empty_quota(self) -> None:
        """A quota whose status lags would reject pods, and make the portal look faster."""

        def is_empty() -> bool:
            used = self._kube.get(f"{self._home}/resourcequotas/twin")["status"].get("used", {})
            return set(used.values()) == {"0"}

        eventually(is_empty, timeout=120)

    def _apply(self, kind: str, metadata: Object, **rest: Object) -> None:
        self._kube.apply({"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest})


class BareClient:
    def __init__(self, kube: KubeApi, twin_of: str) -> None:
        self._kube = kube
        self._namespace = TwinNamespace(kube, NAMESPACE, twin_of)
        version = kube.get(f"{_HOME}/pods")["metadata"]["resourceVersion"]
        # One watch serves every launch, so only the first pays for opening it.
        self._pods = kube.watch(f"{_HOME}/pods", since=version, timeoutSeconds=1800)
        self._threads = ThreadPoolExecutor(_CONNECTIONS)

    def close(self) -> None:
        self._pods.close()
        self._threads.shutdown()

    def launch(self, launches: list[Launch]) -> None:
        def create(objects: Launch) -> None:
            for obj in objects:
                self._kube.create(obj)

        list(self._threads.map(create, launches))
        self._await_pods(len(launches), lambda event, pod: _is_ready(pod))

    def release(self, launches: list[Launch]) -> None:
        def delete(objects: Launch) -> None:
            for obj in reversed(objects):
                self._kube.delete(self._kube.path_of(obj))

        list(self._threads.map(delete, launches))
        self._await_pods(len(launches), lambda event, pod: event == "DELETED")
        eventually(lambda: not self._kube.get(_CLAIMS)["items"], timeout=120)
        self._namespace.await_empty_quota()

    def _await_pods(self, count: int, wanted: Callable[[str, Object], bool]) -> None:
        seen = set()
        for event, pod in self._pods:
            if wanted(event, pod):
                seen.add(pod["metadata"]["uid"])
            if len(seen) == count:
                return
        raise TimeoutError("The watch ended while the bare client was waiting for its pods.")


def rehomed(objects: Launch) -> Launch:
    return [obj | {"metadata": obj["metadata"] | {"namespace": NAMESPACE}} for obj in objects]


def _is_ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)

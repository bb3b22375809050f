"""The least that a launch can take: a client that creates the objects and watches the pod."""

from collections.abc import Callable

from portal.sandbox.kubeapi import KubeApi, Object
from tests.support.waiting import eventually

NAMESPACE = "floor"
_HOME = f"/api/v1/namespaces/{NAMESPACE}"
_CLAIMS = f"/apis/resource.k8s.io/v1/namespaces/{NAMESPACE}/resourceclaims"


class BareClient:
    """Works in a twin of a project's namespace, which the portal does not have to account for."""

    def __init__(self, kube: KubeApi, twin_of: str) -> None:
        self._kube = kube
        original = f"/api/v1/namespaces/{twin_of}"
        labels = kube.get(original)["metadata"]["labels"]
        security = {key: value for key, value in labels.items() if key.startswith("pod-security.")}
        self._create("Namespace", {"name": NAMESPACE, "labels": security})
        (quota,) = kube.get(f"{original}/resourcequotas")["items"]
        self._create("ResourceQuota", {"name": "twin", "namespace": NAMESPACE}, spec=quota["spec"])
        eventually(lambda: kube.get(f"{_HOME}/resourcequotas/twin")["status"].get("used"))
        eventually(lambda: kube.find(f"{_HOME}/serviceaccounts/default"))
        # One watch serves every launch, so only the first, a warm-up, pays for opening it.
        self._pods = kube.watch(f"{_HOME}/pods", timeoutSeconds=600)

    def close(self) -> None:
        self._pods.close()

    def launch(self, objects: list[Object]) -> None:
        for obj in objects:
            self._kube.create(obj)
        self._await_pod(lambda event, pod: _is_ready(pod))

    def release(self, objects: list[Object]) -> None:
        for obj in reversed(objects):
            self._kube.delete(self._kube.path_of(obj))
        self._await_pod(lambda event, pod: event == "DELETED")
        eventually(lambda: not self._kube.get(_CLAIMS)["items"])

    def _await_pod(self, wanted: Callable[[str, Object], bool]) -> None:
        if not any(wanted(event, pod) for event, pod in self._pods):
            raise TimeoutError("The watch ended while the bare client was waiting for its pod.")

    def _create(self, kind: str, metadata: Object, **rest: Object) -> None:
        self._kube.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest})


def rehomed(objects: list[Object]) -> list[Object]:
    return [obj | {"metadata": obj["metadata"] | {"namespace": NAMESPACE}} for obj in objects]


def _is_ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)

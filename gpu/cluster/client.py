"""The calls that the portal makes, on raw JSON. The client's typed models cost far more CPU."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpu.cluster.errors import ClusterError
from gpu.cluster.kinds import path_of
from gpu.cluster.transport import Transport
from gpu.models import Cluster
from gpu.rules.objects import Obj, name_of, uid_of

_PAGE = 500

_clients: dict[int, tuple[tuple[str, ...], "Kube"]] = {}


def connect(cluster: Cluster) -> "Kube":
    """One client a process and cluster, replaced when the address or credentials change."""
    key, kube = _clients.get(cluster.pk, (None, None))
    if kube is None or key != cluster.connection_key:
        kube = Kube(cluster)
        _clients[cluster.pk] = cluster.connection_key, kube
    return kube


class Kube:
    def __init__(self, cluster: Cluster) -> None:
        self.transport = Transport(cluster)

    def version(self) -> str:
        return str(self._call("GET", "/version").get("gitVersion", "unknown"))

    def get(self, kind: str, namespace: str, name: str) -> Obj | None:
        with _gone_is_fine():
            return self._call("GET", path_of(kind, namespace, name))
        return None

    def pages(self, kind: str, namespace: str = "", **query: str) -> Iterator[Obj]:
        """A consistent list, a page at a time. Its items are given their `kind`."""
        cursor: dict[str, str] = {}
        while True:
            page = self._call("GET", path_of(kind, namespace), {**query, **cursor, "limit": _PAGE})
            page["items"] = [item | {"kind": kind} for item in page.get("items") or []]
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            cursor = {"continue": token}

    def find(self, kind: str, namespace: str, labels: dict[str, str]) -> list[Obj]:
        """The objects with these labels. A cluster that lacks the kind has none."""
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        with _gone_is_fine():
            pages = self.pages(kind, namespace, labelSelector=selector)
            return [item for page in pages for item in page["items"]]
        return []

    def create(self, obj: Obj, *, dry_run: bool = False) -> Obj:
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return self._call("POST", path_of(obj["kind"], _namespace(obj)), query, obj)

    def replace(self, obj: Obj) -> Obj:
        return self._call("PUT", _path(obj), body=obj)

    def patch(self, obj: Obj, patch: Obj | list[Obj]) -> Obj:
        """A list is a JSON patch, and a dictionary a merge patch."""
        style = "json" if isinstance(patch, list) else "merge"
        return self._call("PATCH", _path(obj), None, patch, f"application/{style}-patch+json")

    def delete(self, obj: Obj, *, foreground: bool = False, if_unchanged: bool = False) -> None:
        """Delete this very object, and never a namesake that has taken its place."""
        preconditions = {"uid": uid_of(obj)}
        if if_unchanged:
            preconditions["resourceVersion"] = obj["metadata"]["resourceVersion"]
        options = {
            "preconditions": preconditions,
            "propagationPolicy": "Foreground" if foreground else "Background",
        }
        with _gone_is_fine(404, 409):
            self._call("DELETE", _path(obj), body=options)

    def log_tail(self, pod: Obj, *, lines: int, max_bytes: int, previous: bool = False) -> str:
        query = {
            "tailLines": lines,
            "previous": str(previous).lower(),
            "limitBytes": 64 * max_bytes,
        }
        tail = b""
        with self.transport.open("GET", f"{_path(pod)}/log", query) as response:
            for chunk in response.stream(2**16):
                tail = (tail + chunk)[-max_bytes:]
        return tail.decode(errors="replace")

    def may(self, verb: str, group: str, resource: str, namespace: str) -> bool:
        resource, _, subresource = resource.partition("/")
        attributes = {
            "verb": verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
            "namespace": namespace,
        }
        review = {"spec": {"resourceAttributes": attributes}}
        answer = self._call("POST", path_of("SelfSubjectAccessReview"), body=review)
        return bool(answer["status"]["allowed"])

    def _call(
        self,
        method: str,
        path: str,
        query: dict[str, Any] | None = None,
        body: Any = None,
        content_type: str = "application/json",
    ) -> Obj:
        with self.transport.open(method, path, query, body, content_type) as response:
            data = response.data
        try:
            return dict(json.loads(data))
        except (ValueError, TypeError):
            raise ClusterError(0, "This address does not answer as a Kubernetes API.") from None


def _namespace(obj: Obj) -> str:
    return str(obj["metadata"].get("namespace", ""))


def _path(obj: Obj) -> str:
    return path_of(obj["kind"], _namespace(obj), name_of(obj))


@contextmanager
def _gone_is_fine(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        # A 404 from a proxy in front of the server has no reason, and proves nothing.
        if error.status not in (statuses or (404,)) or not error.reason:
            raise

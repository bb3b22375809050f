"""The portal's Kubernetes API calls, on raw JSON. The client's typed models cost far more CPU."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from gpu.kube.errors import ClusterError
from gpu.kube.transport import Transport
from gpu.models import Cluster
from gpu.rules.kube.api_types import header_of, missing_from, path_of
from gpu.rules.kube.objects import Obj, name_of, type_of, uid_of

_PAGE = 500
_AT_ONCE = 4

_clients: dict[int, tuple[tuple[str, ...], "Kube"]] = {}


def connect(cluster: Cluster) -> "Kube":
    """Return the cluster's cached client. It is replaced when the address or credentials change."""
    key, kube = _clients.get(cluster.pk, (None, None))
    if kube is None or key != cluster.connection_key:
        kube = Kube(cluster)
        _clients[cluster.pk] = cluster.connection_key, kube
    return kube


class Kube:
    def __init__(self, cluster: Cluster) -> None:
        self.transport = Transport(cluster)
        self._known_missing: list[str] = []

    def version(self) -> str:
        return str(self._call("GET", "/version").get("gitVersion", "unknown"))

    def missing_types(self) -> list[str]:
        """A type counts as missing only once an API server that is ready has left it out."""
        missing = self._discover_missing()
        if not {*missing} <= {*self._known_missing}:
            self.transport.require_started()
            missing = self._discover_missing()
        self._known_missing = missing
        return missing

    def _discover_missing(self) -> list[str]:
        groups = self._call("GET", "/apis").get("groups", [])
        return missing_from({v["groupVersion"] for group in groups for v in group["versions"]})

    def get(self, type_name: str, namespace: str, name: str) -> Obj | None:
        with _ignore_missing():
            return self._call("GET", path_of(type_name, namespace, name))
        return None

    def pages(self, type_name: str, namespace: str = "", **query: str) -> Iterator[Obj]:
        """Yield the pages of a consistent list."""
        cursor: dict[str, str] = {}
        while True:
            page = self._call(
                "GET", path_of(type_name, namespace), {**query, **cursor, "limit": _PAGE}
            )
            page["items"] = [item | header_of(type_name) for item in page.get("items") or []]
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            cursor = {"continue": token}

    def find(self, type_name: str, namespace: str, labels: dict[str, str]) -> list[Obj]:
        """Return the objects that have these labels."""
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pages = self.pages(type_name, namespace, labelSelector=selector)
        return [item for page in pages for item in page["items"]]

    def create(self, obj: Obj, *, dry_run: bool = False) -> Obj:
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return self._call("POST", path_of(type_of(obj), _namespace(obj)), query, obj)

    def ensure(self, obj: Obj) -> None:
        """Create the object, unless one with its name already exists."""
        with _ignore_existing():
            self.create(obj)

    def ensure_all(self, objects: Iterable[Obj]) -> None:
        """Like `ensure`, for several large objects at a time."""

        def create(obj: Obj) -> None:
            path = path_of(type_of(obj), _namespace(obj))
            with _ignore_existing(), self.transport.unguarded("POST", path, None, obj) as response:
                response.read()

        # Checked once, here, so that the threads take no database connections.
        self.transport.guard()
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(create, objects))

    def replace(self, obj: Obj) -> Obj:
        return self._call("PUT", _path(obj), body=obj)

    def patch(self, obj: Obj, patch: Obj | list[Obj]) -> Obj:
        """A list is a JSON patch, and a dictionary a merge patch."""
        style = "json" if isinstance(patch, list) else "merge"
        return self._call("PATCH", _path(obj), None, patch, f"application/{style}-patch+json")

    def delete(self, obj: Obj, *, foreground: bool = False, if_unchanged: bool = False) -> None:
        """Delete the object by UID, so that a newer object with the same name is never deleted."""
        preconditions = {"uid": uid_of(obj)}
        if if_unchanged:
            preconditions["resourceVersion"] = obj["metadata"]["resourceVersion"]
        options = {
            "preconditions": preconditions,
            "propagationPolicy": "Foreground" if foreground else "Background",
        }
        with _ignore_missing(404, 409):
            self._call("DELETE", _path(obj), body=options)

    def queue_positions(self, namespace: str, queue: str) -> dict[str, int]:
        """Return each waiting job's position in a Kueue LocalQueue, by Job UID. 1 is next."""
        listed = self._call("GET", f"{path_of('QueueView', namespace, queue)}/pendingworkloads")
        return {
            owner["uid"]: item.get("positionInClusterQueue", 0) + 1
            for item in listed.get("items") or []
            for owner in item["metadata"].get("ownerReferences", [])
        }

    def log_head(self, pod: Obj, max_bytes: int) -> str:
        with self.transport.open("GET", f"{_path(pod)}/log", {"limitBytes": max_bytes}) as response:
            return response.read(max_bytes).decode(errors="replace")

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

    def username(self) -> str:
        """Return the user name under which the cluster authenticates the portal."""
        review = self.create(header_of("SelfSubjectReview") | {"metadata": {}})
        return str(review["status"]["userInfo"]["username"])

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
    return path_of(type_of(obj), _namespace(obj), name_of(obj))


@contextmanager
def _ignore_missing(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        # A 404 from a proxy in front of the server has no reason, and proves nothing.
        if error.status not in (statuses or (404,)) or not error.reason:
            raise


@contextmanager
def _ignore_existing() -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        if not error.already_exists:
            raise

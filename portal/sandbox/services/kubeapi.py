"""A small Kubernetes client on plain dictionaries, for the simulator, the seed and the tests."""

import json
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any, Self

import httpx

from portal.sandbox.services.kubeconfig import Access, read_kubeconfig

Object = dict[str, Any]

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

TOKEN_LIFETIME = 10 * 365 * 24 * 3600
#: With hundreds of requests at once, httpx's pool does little else but pass its lock around.
_REQUESTS_AT_ONCE = 20


class KubeError(Exception):
    """An error from the API server with its HTTP status, or status 0 if there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return f"{self.status or 'No answer'}: {self.message}"


class KubeApi:
    """Safe to share between threads."""

    def __init__(self, access: Access) -> None:
        self.server = access.server
        self._resources: dict[tuple[str, str], Object] = {}
        self._turns = threading.Semaphore(_REQUESTS_AT_ONCE)
        self._http = httpx.Client(
            base_url=access.server,
            headers={"Authorization": f"Bearer {access.token}"} if access.token else {},
            verify=access.tls,
            timeout=30,
            trust_env=False,
        )

    @classmethod
    def from_kubeconfig(cls, path: Path | str) -> Self:
        return cls(read_kubeconfig(Path(path)))

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **params: Any) -> Any:
        """An object or a list, or text where the server sends text, as it does for logs."""
        return self._request("GET", path, params=params)

    def find(self, path: str) -> Object | None:
        """The object at a path, or None if there is none."""
        try:
            found: Object = self.get(path)
        except KubeError as error:
            if error.status == 404:
                return None
            raise
        return found

    def create(self, obj: Object, dry_run: bool = False) -> Any:
        params = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        return self._request("POST", self._collection_of(obj), json=obj, params=params)

    def apply(self, obj: Object) -> Any:
        """Server-side apply, taking over any field that someone else has set."""
        return self.patch(self.path_of(obj), obj, APPLY_PATCH, fieldManager="sandbox", force=True)

    def patch(self, path: str, body: Any, content_type: str = MERGE_PATCH, **params: Any) -> Any:
        headers = {"Content-Type": content_type}
        return self._request("PATCH", path, json=body, headers=headers, params=params)

    def delete(self, path: str, *, missing_ok: bool = False, **options: Any) -> Any:
        """Delete with DeleteOptions, such as `propagationPolicy` or `gracePeriodSeconds`."""
        try:
            return self._request("DELETE", path, json=options or None)
        except KubeError as error:
            if missing_ok and error.status == 404:
                return None
            raise

    def watch(
        self, path: str, *, since: str, **params: Any
    ) -> Generator[tuple[str, Object], None, None]:
        """Yield each event's type and object, until the server ends the watch.

        `since` is a list's resourceVersion. With none, the server would wait for its cache to reach
        etcd's latest revision, which it may never do for a type in which nothing changes.
        """
        timeout = httpx.Timeout(30, read=None)
        query = {**params, "resourceVersion": since, "watch": True}
        try:
            with self._http.stream("GET", path, params=query, timeout=timeout) as response:
                _raise_for_refusal(response)
                # Not iter_lines(), which also splits at line separators inside JSON strings.
                unfinished = b""
                for chunk in response.iter_bytes():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for event in map(json.loads, lines):
                        if event["type"] == "ERROR":
                            raise KubeError(event["object"]["code"], event["object"]["message"])
                        yield event["type"], event["object"]
        except httpx.TransportError as error:
            raise KubeError(0, str(error)) from error

    def path_of(self, obj: Object) -> str:
        return f"{self._collection_of(obj)}/{obj['metadata']['name']}"

    def token_for(self, namespace: str, service_account: str) -> str:
        """A token that lasts as long as the account, unless the server caps lifetimes."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        issued = self._request("POST", path, json={"spec": {"expirationSeconds": TOKEN_LIFETIME}})
        return str(issued["status"]["token"])

    def _collection_of(self, obj: Object) -> str:
        version, kind = obj["apiVersion"], obj["kind"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if (version, kind) not in self._resources:
            for resource in self.get(root)["resources"]:
                if "/" not in resource["name"]:
                    self._resources[version, resource["kind"]] = resource
        if not (resource := self._resources.get((version, kind))):
            raise KubeError(404, f"the server has no kind {kind} in {version}")
        if resource["namespaced"]:
            root += f"/namespaces/{obj['metadata'].get('namespace', 'default')}"
        return f"{root}/{resource['name']}"

    def _request(self, method: str, path: str, **arguments: Any) -> Any:
        if not arguments.get("params"):
            # Empty parameters would erase a query string in the path.
            arguments["params"] = None
        try:
            with self._turns:
                response = self._http.request(method, path, **arguments)
        except httpx.TransportError as error:
            raise KubeError(0, str(error)) from error
        _raise_for_refusal(response)
        return response.json() if _is_json(response) else response.text


def _is_json(response: httpx.Response) -> bool:
    return "application/json" in response.headers.get("Content-Type", "")


def _raise_for_refusal(response: httpx.Response) -> None:
    if response.is_error:
        response.read()
        message = response.json().get("message") if _is_json(response) else None
        raise KubeError(response.status_code, message or response.text)

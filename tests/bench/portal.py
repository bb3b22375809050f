"""The portal under measurement, as a tenant's script sees it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import urlencode

import httpx

from portal.sandbox.services.kubeapi import Object
from portal.sandbox.stack import Sandbox
from tests.bench.machines import SLICE, WHOLE
from tests.support.waiting import eventually

PROJECT, PRODUCT = "bench", SLICE
BURST = 100
LAUNCH = {
    "project": PROJECT,
    "product": PRODUCT,
    "image": "nvidia/cuda:12.4.1-base-ubuntu22.04",
    "command": "sleep infinity",
}
#: Seconds for which one request waits for a change, as in the Python client.
_WAIT = 20
PATIENCE = 60
#: The defaults of NVIDIA's exporter and of the portal.
SCRAPE_SECONDS, COLLECTION_SECONDS = 30, 60


class Portal:
    def __init__(self, sandbox: Sandbox, http: httpx.Client) -> None:
        demo = sandbox.portal(samples=False)
        self.url: str = demo["url"]
        self.users: dict[str, dict[str, str]] = demo["users"]
        self.environment = sandbox.environment()
        self.kube = sandbox.cluster().api
        self.sandbox = sandbox
        self._http = http
        #: The answer to each launch or release that has not been awaited yet.
        self._answers: dict[str, Any] = {}
        if sandbox.is_measured:
            # The demo collects every two seconds, so that its charts move.
            usual = {"interval": COLLECTION_SECONDS, "longest_gap": 3 * SCRAPE_SECONDS}
            self.call("PATCH", "metrics-sources/sandbox/", usual, "operator")
        # With room to spare, so that a quota whose status lags turns no pod away.
        self.namespace = self.open_project(PROJECT, dict.fromkeys([WHOLE, SLICE], 2 * BURST))
        eventually(lambda: not self.call("GET", f"projects/{PROJECT}/")["stale"])

    @classmethod
    @contextmanager
    def started_in(cls, sandbox: Sandbox) -> Iterator[Self]:
        limits = httpx.Limits(max_connections=BURST, max_keepalive_connections=BURST)
        with httpx.Client(timeout=PATIENCE, limits=limits) as http:
            yield cls(sandbox, http)

    def preview(self, name: str, product: str) -> list[Object]:
        body = {**LAUNCH, "name": name, "product": product}
        return self.call("POST", "workloads/preview/", body)["objects"]

    def launch(self, name: str, user: str = "tenant", /, **fields: object) -> str:
        launched = self.call("POST", "workloads/", {**LAUNCH, "name": name, **fields}, user)
        self._answers[launched["id"]] = launched
        return launched["id"]

    def listed(self, user: str = "tenant", /, **filters: object) -> list[Any]:
        return self.call("GET", f"workloads/?{urlencode(filters)}", user=user)["results"]

    def release(self, workload: str) -> None:
        self._answers[workload] = self.call("POST", f"workloads/{workload}/release/")
        self.await_state(workload, "released")

    def await_state(self, workload: str, state: str) -> None:
        """Wait from the last answer about it, as the Python client does."""
        route, deadline = f"workloads/{workload}/", time.monotonic() + PATIENCE
        seen = self._answers.pop(workload, None)
        if seen is None or seen["state"] == state:
            seen = self.call("GET", route)
        while seen["state"] != state:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{seen['name']} is still {seen['state']}: {seen['message']}")
            seen = self.call("GET", f"{route}?wait={_WAIT}&version={seen['version']}")

    def open_project(self, slug: str, grants: Mapping[str, int], role: str = "member") -> str:
        """Returns its namespace. `role` is the tenant's, or empty for none."""

        def add(path: str, **body: object) -> Any:
            return self.call("POST", path, body, user="operator")

        project = add("projects/", slug=slug, name=slug.capitalize(), cluster="sandbox")
        if role:
            add(f"projects/{slug}/members/", user="tenant", role=role)
        for product, count in grants.items():
            add("grants/", project=slug, product=product, count=count)
        return project["namespace"]

    def call(self, method: str, path: str, body: object = None, user: str = "tenant") -> Any:
        headers = {"Authorization": f"Bearer {self.users[user]['token']}"}
        reply = self._http.request(method, f"{self.url}/api/v1/{path}", json=body, headers=headers)
        if reply.is_error:
            raise RuntimeError(f"{method} {path} answered {reply.status_code}: {reply.text}")
        return reply.json() if reply.content else None

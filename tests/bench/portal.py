"""The portal under measurement, as a tenant's script sees it."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import httpx

from portal.sandbox.kubeapi import Object
from portal.sandbox.stack import Sandbox
from tests.support.processes import frozen
from tests.support.waiting import eventually

PROJECT, PRODUCT = "bench", "v100-shared-8g"
LAUNCH = {
    "project": PROJECT,
    "product": PRODUCT,
    "image": "nvidia/cuda:12.4.1-base-ubuntu22.04",
    "command": "sleep infinity",
}
#: Seconds from one poll's answer to the next poll. With none, polling would take a whole core.
POLL_PAUSE = 0.01
PATIENCE = 60


class Portal:
    def __init__(self, sandbox: Sandbox, http: httpx.Client) -> None:
        demo = sandbox.portal(samples=False)
        self.url: str = demo["url"]
        self.users: dict[str, dict[str, str]] = demo["users"]
        self.environment = sandbox.environment()
        self.kube = sandbox.cluster().api
        self._watcher = sandbox.children["watcher"]
        self.sandbox = sandbox
        self._http = http
        self.namespace = self._open_project()

    @classmethod
    @contextmanager
    def started_in(cls, sandbox: Sandbox) -> Iterator[Self]:
        with httpx.Client(timeout=PATIENCE) as http:
            yield cls(sandbox, http)

    def looking_away(self) -> AbstractContextManager[None]:
        """Freeze the watcher, which would otherwise spend processor time on others' pods."""
        return frozen(self._watcher.pid)

    def preview(self, name: str) -> list[Object]:
        return self.call("POST", "workloads/preview/", {**LAUNCH, "name": name})["objects"]

    def launch(self, name: str, **fields: object) -> str:
        return self.call("POST", "workloads/", {**LAUNCH, "name": name, **fields})["id"]

    def release(self, workload: str) -> None:
        self.call("POST", f"workloads/{workload}/release/")
        self.await_state(workload, "released")

    def await_state(self, workload: str, state: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while (seen := self.call("GET", f"workloads/{workload}/"))["state"] != state:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{seen['name']} is still {seen['state']}: {seen['message']}")
            time.sleep(POLL_PAUSE)

    def _open_project(self) -> str:
        def add(path: str, **body: object) -> Any:
            return self.call("POST", path, body, user="operator")

        project = add("projects/", slug=PROJECT, name="Benchmark", cluster="sandbox")
        add(f"projects/{PROJECT}/members/", user="tenant", role="member")
        add("grants/", project=PROJECT, product=PRODUCT, count=8)
        eventually(lambda: not self.call("GET", f"projects/{PROJECT}/")["stale"])
        return project["namespace"]

    def call(self, method: str, path: str, body: object = None, user: str = "tenant") -> Any:
        headers = {"Authorization": f"Bearer {self.users[user]['token']}"}
        reply = self._http.request(method, f"{self.url}/api/v1/{path}", json=body, headers=headers)
        if reply.is_error:
            raise RuntimeError(f"{method} {path} answered {reply.status_code}: {reply.text}")
        return reply.json()

"""A hub in the benchmark's sandbox, driven through its REST API."""

import json
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import httpx

from portal.sandbox.processes.child import Service, stop
from portal.sandbox.processes.ports import LOOPBACK
from portal.sandbox.processes.probes import http_probe
from portal.sandbox.services.kubeapi import Object
from portal.sandbox.stack import Sandbox
from tests.bench.floor import TwinNamespace
from tests.bench.peer import environment
from tests.bench.portal import BURST, PATIENCE
from tests.bench.timing import timed
from tests.support.waiting import eventually

NAME = "JupyterHub"
#: The names of its processes in the sandbox.
PROCESSES = ("jupyterhub", "jupyterhub-proxy")
_CONFIG = Path(__file__).with_name("jupyterhub_config.py")


class Hub:
    def __init__(self, http: httpx.Client, namespace: TwinNamespace, clock_file: Path) -> None:
        self._http = http
        self._namespace = namespace
        self._clock_file = clock_file

    @classmethod
    @contextmanager
    def started_in(
        cls, sandbox: Sandbox, namespace: TwinNamespace, pod: Object, users: Sequence[str]
    ) -> Iterator[Self]:
        """Run a hub whose servers ask for what the pod spec `pod` does."""
        folder = sandbox.context.directory.folder(f"jupyterhub-{secrets.token_hex(4)}")
        clock_file, token = folder / "clock-is-running", secrets.token_hex(32)
        settings = {"namespace": namespace.name, "pod": pod, "clock_file": str(clock_file)}
        limits = httpx.Limits(max_connections=BURST, max_keepalive_connections=BURST)
        with (
            _running(sandbox, folder, settings | {"token": token}) as url,
            httpx.Client(base_url=url, timeout=PATIENCE, limits=limits, trust_env=False) as http,
        ):
            hub = cls(http, namespace, clock_file)
            http.headers["Authorization"] = f"Bearer {token}"
            hub._call("POST", "users", {"usernames": list(users)})
            hub._call("POST", "users/tenant", {"admin": True})
            # The hub checks a token that it made with one hash, and any other with thousands.
            own = hub._call("POST", "users/tenant/tokens")["token"]
            http.headers["Authorization"] = f"Bearer {own}"
            # Its first launch opens its watch of the pods.
            hub.launch(users[:1], [])
            hub.release(users[:1])
            yield hub

    def launch(self, users: Sequence[str], samples: list[float]) -> None:
        """Start a server for each user, and time it until the hub says that each pod is ready."""

        def start(user: str) -> None:
            self._call("POST", f"users/{user}/server")
            self._await_progress(user, "pod_ready")

        self._clock_file.touch()
        with ThreadPoolExecutor(len(users)) as clients, timed(samples):
            list(clients.map(start, users))
        self._clock_file.unlink()
        for user in users:
            self._await_progress(user, "ready")

    def release(self, users: Sequence[str]) -> None:
        with ThreadPoolExecutor(len(users)) as clients:
            list(clients.map(lambda user: self._call("DELETE", f"users/{user}/server"), users))
        eventually(lambda: not self._call("GET", "users?state=active"), timeout=3 * PATIENCE)
        self._namespace.await_empty_quota()

    def _await_progress(self, user: str, wanted: str) -> None:
        event = {}
        with self._http.stream("GET", f"users/{user}/server/progress") as stream:
            for line in stream.raise_for_status().iter_lines():
                if line.startswith("data:"):
                    event = json.loads(line.removeprefix("data:"))
                    if event.get(wanted):
                        return
        raise RuntimeError(f"{NAME} did not start the server of {user}: {event.get('message')}")

    def _call(self, method: str, path: str, body: object = None) -> Any:
        reply = self._http.request(method, path, json=body)
        if reply.is_error:
            raise RuntimeError(f"{method} {path} answered {reply.status_code}: {reply.text}")
        return reply.json() if reply.content else None


@contextmanager
def _running(sandbox: Sandbox, folder: Path, settings: Object) -> Iterator[str]:
    """Run the hub and its proxy on loopback, and give the address of the hub's own API."""
    programs, supervisor = environment.install(), sandbox.context.supervisor
    ports = {name: sandbox.context.ports.reserve() for name in ("hub", "proxy", "proxy_api")}
    urls = {f"{name}_url": f"http://{LOOPBACK}:{port}" for name, port in ports.items()}
    database = folder / "jupyterhub.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        # A commit is then one flush to disk, as it is in the portal's PostgreSQL.
        connection.execute("PRAGMA journal_mode=WAL")
    variables = {
        "BENCH_SETTINGS": json.dumps(settings | urls | {"database": str(database)}),
        "CONFIGPROXY_AUTH_TOKEN": secrets.token_hex(32),
        "JPY_COOKIE_SECRET": secrets.token_hex(32),
        "KUBECONFIG": str(sandbox.cluster().kubeconfig),
        # Run from a pod, KubeSpawner would prefer that pod's cluster to the sandbox's.
        "KUBERNETES_SERVICE_HOST": "",
        "no_proxy": "*",
        "PYTHONPATH": "",
    }
    public = ["--ip", LOOPBACK, "--port", str(ports["proxy"])]
    api = ["--api-ip", LOOPBACK, "--api-port", str(ports["proxy_api"])]
    proxy = [programs / "configurable-http-proxy", *public, *api, "--log-level", "warning"]
    hub = [programs / "jupyterhub", "--config", _CONFIG]
    # The proxy can only answer for the hub once both are up and the hub has given it a route.
    is_ready = http_probe(f"{urls['proxy_url']}/hub/api/")
    supervisor.start(
        Service(PROCESSES[0], hub, variables, is_ready=is_ready),
        Service(PROCESSES[1], proxy, variables),
    )
    try:
        yield f"{urls['hub_url']}/hub/api/"
    finally:
        stop([sandbox.children[name] for name in PROCESSES])

"""The `Sandbox` class, which starts each service when it is first needed."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from cryptography.fernet import Fernet

from portal.sandbox import packages, real_node
from portal.sandbox.context import SandboxContext
from portal.sandbox.directory import Directory
from portal.sandbox.errors import SandboxError
from portal.sandbox.nodes.kubevirt import objects as kubevirt
from portal.sandbox.processes.child import Child
from portal.sandbox.processes.ports import LOOPBACK, Ports, require_free
from portal.sandbox.processes.supervisor import Supervisor
from portal.sandbox.programs import Programs
from portal.sandbox.real_node import images, oci
from portal.sandbox.real_node.node import RealNode
from portal.sandbox.services import controllers, portal_processes
from portal.sandbox.services.apiserver import ApiServer, start_apiserver
from portal.sandbox.services.certificates import Certificates
from portal.sandbox.services.crds import install_crds, minimal_crd
from portal.sandbox.services.etcd import start_etcd
from portal.sandbox.services.kubeapi import KubeApi
from portal.sandbox.services.kubeconfig import read_kubeconfig
from portal.sandbox.services.migrated import load_or_migrate
from portal.sandbox.services.postgres import Postgres
from portal.sandbox.services.prometheus import start_prometheus
from portal.sandbox.services.redis_server import start_redis

T = TypeVar("T")


@dataclass(frozen=True)
class ControlPlane:
    server: str
    ca_file: Path
    kubeconfig: Path
    kubectl: Path
    api: KubeApi
    registry_url: str


class Sandbox:
    """Locks `directory` until it is closed.

    `on_launch` is called, from any thread, whenever a child is started or restarted.
    """

    def __init__(
        self,
        directory: Path,
        *,
        port: int | None = None,
        kubeconfig: Path | None = None,
        durable: bool = True,
        scrape_seconds: int = 1,
        host: str = LOOPBACK,
        apiserver_options: Sequence[str] = (),
        on_launch: Callable[[], None] = lambda: None,
    ) -> None:
        self._host = host
        self._apiserver_options = apiserver_options
        self._outside_cluster = kubeconfig.expanduser().resolve() if kubeconfig else None
        self._real_node_info: dict[str, str] | None = None
        self._parts: dict[str, object] = {}
        self._part_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        with ExitStack() as cleanup:
            held = Directory(directory)
            cleanup.callback(held.release)
            if port:
                require_free(host, port)
            if self._outside_cluster:
                read_kubeconfig(self._outside_cluster)
            self._clients = cleanup.enter_context(ExitStack())
            ports = Ports()
            cleanup.callback(ports.release)
            supervisor = Supervisor(held, on_launch)
            cleanup.callback(supervisor.close)
            self.directory = held.path
            self._port = port or ports.reserve()
            self._registry_port, self._exporter_port = ports.reserve(), ports.reserve()
            self._prometheus_port = ports.reserve()
            programs = Programs(supervisor)
            self.context = SandboxContext(
                held, ports, programs, supervisor, durable, scrape_seconds
            )
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def children(self) -> Mapping[str, Child]:
        return self.context.supervisor.children

    def database(self, name: str = "portal") -> str:
        postgres = self._postgres()
        self._once(f"database {name}", lambda: postgres.ensure_database(name))
        return postgres.url(name)

    def migrated_database(self, name: str = "portal") -> str:
        """Bring a database up to date, and return its URL.

        A sandbox that is not durable fills an empty database from a cached dump.
        """
        url, postgres = self.database(name), self._postgres()

        def migrate() -> None:
            environment = self._django_environment() | {"DATABASE_URL": url}
            self.context.supervisor.run(portal_processes.migrate(environment))

        if self.context.durable or not postgres.is_empty(name):
            migrate()
        else:
            load_or_migrate(postgres, name, migrate)
        return url

    def redis(self) -> str:
        return self._once("redis", lambda: start_redis(self.context))

    @property
    def is_measured(self) -> bool:
        """True if Prometheus can run on this platform and has simulated nodes to scrape."""
        return not self._outside_cluster and self.context.programs.can_provide(packages.PROMETHEUS)

    def prometheus(self) -> str:
        """Start Prometheus and return its address, or "" if this sandbox has none."""
        if not self.is_measured:
            return ""
        return self._once(
            "prometheus",
            lambda: start_prometheus(self.context, self._exporter_port, port=self._prometheus_port),
        )

    def certificates(self) -> Certificates:
        folder = self.context.directory.folder("secrets")
        return self._once("certificates", lambda: Certificates.load_or_create(folder))

    def etcd(self) -> str:
        return self._once("etcd", lambda: start_etcd(self.context, self.certificates()))

    def cluster(self) -> ControlPlane:
        if self._outside_cluster:
            raise SandboxError(f"This sandbox uses {self._outside_cluster}; it has no cluster.")
        return self._once("cluster", self._start_cluster)

    def bare_cluster(self, consumable_capacity: bool = False) -> ControlPlane:
        """A second API server with objects of its own, on which no controller acts."""
        name = "bare-apiserver-consumable" if consumable_capacity else "bare-apiserver"

        def start() -> ControlPlane:
            return self._control_plane(
                start_apiserver(
                    self.context,
                    self.certificates(),
                    self.etcd(),
                    name=name,
                    consumable_capacity=consumable_capacity,
                    with_controllers=False,
                )
            )

        return self._once(name, start)

    def environment(self) -> dict[str, str]:
        """Return the environment for a portal process, and start the services that it refers to."""
        environment = {**self._django_environment(), "SANDBOX_KUBECONFIG": str(self._kubeconfig())}
        if self._outside_cluster:
            environment["CLUSTER_KUBECONFIG"] = str(self._outside_cluster)
        else:
            environment |= {"REGISTRY_MIRROR": self.cluster().registry_url, "SIMULATED_NODES": "1"}
            # The real node's images are packed on this machine, and no registry has them.
            environment["PRELOADED_REGISTRIES"] = oci.REGISTRY
        return environment

    def portal(self, samples: bool = True, *, with_prometheus: bool = True) -> dict[str, Any]:
        """Start everything, and describe it as `demo.json` does.

        Without Prometheus, the portal has no readings until the caller calls `prometheus`.
        """
        self._once("portal", lambda: self._start_portal(samples, with_prometheus))
        return {
            "url": portal_processes.address(self._host, self._port),
            "kubeconfig": str(self._kubeconfig()),
            "kubectl": str(self.context.programs.path("kubectl")),
            "redis_url": self.redis(),
            "database_url": self.database(),
            "users": json.loads((self.directory / "accounts.json").read_text()),
            "real_node": self._real_node_info,
            "pids": {name: child.pid for name, child in self.children.items()},
        }

    def real_node(self) -> RealNode:
        """Join this machine to the cluster as a node. Call `missing_requirement` first."""

        def start() -> RealNode:
            self.context.programs.require(*packages.FOR_THE_REAL_NODE)
            plane = self.cluster()
            return RealNode(self.context, self.certificates(), plane.kubeconfig, plane.api)

        return self._once("real node", start)

    def add_real_node(self, report: Callable[[str], None] = lambda _: None) -> None:
        """Have the node join, and give the running portal a product and ready images for it."""
        report("Fetching its programs (1 of 4)")
        self.context.programs.require(*packages.FOR_THE_REAL_NODE)
        report("Starting containerd and the kubelet (2 of 4)")
        node = self.real_node()
        report("Packing its JupyterLab image (3 of 4)")
        image = images.jupyterlab()
        report("Loading that image (4 of 4)")
        reference = node.load(image)
        self.context.supervisor.run(
            portal_processes.register_real_node(self.environment(), reference)
        )
        self._real_node_info = {"product": real_node.PRODUCT, "image": reference}

    def _start_cluster(self) -> ControlPlane:
        self.context.programs.require(packages.ETCD, packages.KUBERNETES, packages.KUBECTL)
        context, certificates = self.context, self.certificates()
        apiserver = start_apiserver(
            context, certificates, self.etcd(), options=self._apiserver_options
        )
        plane = self._control_plane(apiserver)
        # Install CRDs before the garbage collector starts, as it looks for new kinds only every 30
        # s. Volcano's CRD makes the portal see the stand-in scheduler profile as Volcano.
        volcano = minimal_crd("scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups")
        install_crds(plane.api, *kubevirt.CRDS, volcano)
        context.supervisor.start(
            controllers.controller_manager(context, certificates, apiserver, plane.api),
            controllers.scheduler(context, certificates, apiserver),
            controllers.nodes(
                context,
                certificates,
                apiserver,
                plane.api,
                self._registry_port,
                self._exporter_port,
            ),
        )
        # After an outage these two would back off for up to a minute, while a restart takes 1 s.
        self.children["apiserver"].followers = [
            self.children["controllers"],
            self.children["scheduler"],
        ]
        return plane

    def _start_portal(self, samples: bool, with_prometheus: bool) -> None:
        supervisor = self.context.supervisor
        own_cluster = [] if self._outside_cluster else [packages.ETCD, packages.KUBERNETES]
        self.context.programs.check(*packages.FOR_THE_PORTAL, *own_cluster)
        # Each step fetches its own programs, so on a first start the downloads run in parallel.
        _in_parallel(self._kubeconfig, self._migrate, *[self.prometheus] * with_prometheus)
        environment = self.environment()
        prometheus = f"http://{LOOPBACK}:{self._prometheus_port}" if self.is_measured else ""
        seeding = environment | {"SANDBOX_PROMETHEUS": prometheus}
        supervisor.run(portal_processes.seed(seeding, self.directory, samples=samples))
        services = portal_processes.servers(environment, self._host, self._port)
        if own_cluster:
            services.append(portal_processes.administrator(environment))
        supervisor.start(*services)

    def _migrate(self) -> None:
        programs, supervisor = self.context.programs, self.context.supervisor
        if programs.not_cached((packages.POSTGRESQL, packages.REDIS)):
            # Python compiles the portal while it waits for the database's download.
            _in_parallel(
                lambda: programs.require(packages.POSTGRESQL, packages.REDIS),
                lambda: supervisor.run(portal_processes.compile_imports()),
            )
        self.migrated_database()

    def _postgres(self) -> Postgres:
        return self._once("postgres", lambda: Postgres(self.context))

    def _django_environment(self) -> dict[str, str]:
        secret = self.context.directory.secret
        url = portal_processes.address(self._host, self._port)
        return {
            "DJANGO_SETTINGS_MODULE": "portal.settings",
            "DATABASE_URL": self.database(),
            "REDIS_URL": self.redis(),
            "SECRET_KEY": secret("secret-key"),
            "ENCRYPTION_KEYS": secret("encryption-key", lambda: Fernet.generate_key().decode()),
            "PORTAL_URL": url,
            "LOG_STORE": str(self.directory / "workload-logs"),
            # Browsers resolve every name under localhost to this machine by themselves.
            "APPS_DOMAIN": "localhost" if LOOPBACK in url else "",
        }

    def _kubeconfig(self) -> Path:
        return self._outside_cluster or self.cluster().kubeconfig

    def _control_plane(self, apiserver: ApiServer) -> ControlPlane:
        api = KubeApi.from_kubeconfig(apiserver.kubeconfigs["admin"])
        self._clients.callback(api.close)
        return ControlPlane(
            server=apiserver.url,
            ca_file=self.certificates().authority,
            kubeconfig=apiserver.kubeconfigs["admin"],
            kubectl=self.context.programs.path("kubectl"),
            api=api,
            registry_url=f"http://{LOOPBACK}:{self._registry_port}",
        )

    def _once(self, part: str, start: Callable[[], T]) -> T:
        with self._part_locks[part]:
            if part not in self._parts:
                self._parts[part] = start()
        return cast(T, self._parts[part])


def _in_parallel(*steps: Callable[[], object]) -> None:
    """Run steps in parallel, and raise the first failure without waiting for the others.

    Steps that are still running end when the sandbox closes.
    """
    pool = ThreadPoolExecutor()
    try:
        for step in as_completed(map(pool.submit, steps)):
            step.result()
    finally:
        pool.shutdown(wait=False)

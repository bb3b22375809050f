"""A sandbox whose portal reaches its cluster through a fault proxy. Many seeds can share one."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from gpu.clusterconfig import rbac
from portal.sandbox.nodes import fleet, hardware
from portal.sandbox.nodes.gpus.cards import plugin_labels
from portal.sandbox.processes.ports import LOOPBACK
from portal.sandbox.services import portal_processes
from portal.sandbox.services.crds import install_crds, minimal_crd
from portal.sandbox.services.kubeapi import KubeApi
from portal.sandbox.stack import Sandbox
from tests.chaos.actors.administrator import PLATFORM, open_namespace
from tests.chaos.api import Api
from tests.chaos.etcd import Etcd
from tests.chaos.plan import EXTERNAL, SILENT
from tests.support.servers.proxy import FaultProxy

CLUSTER = "clusters/sandbox/"
CLUSTER_TIMEOUT = 5
WEBS = ("web", "second-web")
WORKERS = ("worker", "second-worker")


@dataclass(frozen=True)
class Stage:
    sandbox: Sandbox
    api: Api
    proxy: FaultProxy
    #: These two bypass the proxy.
    kube: KubeApi
    etcd: Etcd


class _Sandbox(Sandbox):
    #: No check depends on Prometheus, and it takes processor time.
    is_measured = False
    #: Where the portal's processes get their code, if not from this checkout.
    source: Path | None = None

    def _migrate(self) -> None:
        if self.source is None:
            super()._migrate()
        else:
            # The database that the sandbox has ready is of this checkout's version.
            self.context.supervisor.run(portal_processes.migrate(self._django_environment()))

    def _django_environment(self) -> dict[str, str]:
        paths = self.source and os.pathsep.join(map(str, [self.source, self.source / "client"]))
        return super()._django_environment() | ({"PYTHONPATH": paths} if paths else {})

    def environment(self) -> dict[str, str]:
        unlimited = {"RATE_LIMIT_READS": "0", "RATE_LIMIT_WRITES": "0"}
        return super().environment() | unlimited | {"CLUSTER_TIMEOUT": str(CLUSTER_TIMEOUT)}


@contextmanager
def stage_in(directory: Path, source: Path | None = None) -> Iterator[Stage]:
    # The witness reads etcd, where objects would otherwise be protocol buffers.
    options = ["--storage-media-type=application/json"]
    with ExitStack() as stack:
        sandbox = stack.enter_context(_Sandbox(directory, durable=False, apiserver_options=options))
        sandbox.source = source
        kube = sandbox.cluster().api
        # Once the portal has looked at the cluster, it takes a minute to notice a new API.
        install_crds(kube, minimal_crd("kueue.x-k8s.io", "v1beta2", "Workload", "workloads"))
        demo = sandbox.portal(samples=False)
        ports = [urlsplit(demo["url"]).port, sandbox.context.ports.reserve()]
        web, worker, *_ = portal_processes.servers(sandbox.environment(), LOOPBACK, ports[1])
        sandbox.context.supervisor.start(
            replace(web, name=WEBS[1]), replace(worker, name=WORKERS[1])
        )
        _add_hardware(kube)
        proxy = stack.enter_context(FaultProxy(sandbox.cluster()))
        api = stack.enter_context(closing(Api(demo["url"], demo["users"], ports)))
        connection = {
            "server": proxy.url,
            "ca_certificate": proxy.ca_file.read_text(),
            "credentials": kube.token_for(rbac.NAMESPACE, rbac.NAME),
        }
        api.must("PATCH", CLUSTER, connection)

        open_namespace(kube, PLATFORM)
        external = {"quota_mode": "external", "credentials": kube.token_for(PLATFORM, rbac.NAME)}
        _add_cluster(api, PLATFORM, connection | external, EXTERNAL)
        # It takes connections, and never reads from one.
        _, port = stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()
        _add_cluster(api, "silent", connection | {"server": f"https://{LOOPBACK}:{port}"}, SILENT)

        for user in ("tenant", "teammate"):
            api.sign_in(user)
        yield Stage(sandbox, api, proxy, kube, stack.enter_context(closing(Etcd(sandbox))))


def _add_cluster(api: Api, slug: str, connection: dict[str, str], product: str) -> None:
    api.must("POST", "clusters/", {"slug": slug, "name": slug, **connection})
    settings = {"node_labels": {"example.org/model": slug}}
    terms = {"backend": "whole", "gpu_model": "Any", "memory_mib": 1024, "settings": settings}
    api.must("POST", "products/", {"slug": product, "name": product, "cluster": slug, **terms})


def _add_hardware(kube: KubeApi) -> None:
    """Enough for every grant at once, so that all that is admitted has to run.

    That stays so with any one of these nodes drained.
    """
    for side in ("left", "right"):
        hardware.add_node(
            kube, f"{side}-v100", cards=3, model=hardware.DEMO_MODEL, memory_mib=32768, wait=False
        )
        hardware.add_dra_node(kube, f"{side}-h100", card=fleet.H100, count=12, wait=False)
        nodes = {
            "a100": ({fleet.NVIDIA: 24}, plugin_labels(fleet.A100, 24)),
            "vm": ({"nvidia.com/GV100GL_TESLA_V100_PCIE_32GB": 6}, {}),
            PLATFORM: ({fleet.NVIDIA: 6}, {"example.org/model": PLATFORM}),
        }
        for name, (resources, labels) in nodes.items():
            hardware.add_plugin_node(
                kube, f"{side}-{name}", resources=resources, labels=labels, wait=False
            )

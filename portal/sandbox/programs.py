"""Where the sandbox's programs come from: conda-forge, or on other platforms the system."""

import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from portal.sandbox.download import prefix_of, receipt_of
from portal.sandbox.errors import SandboxError
from portal.sandbox.launcher import Command, python_module
from portal.sandbox.supervisor import Supervisor

LINUX_X86, MAC_X86, MAC_ARM = "Linux x86_64", "Darwin x86_64", "Darwin arm64"


@dataclass(frozen=True)
class Package:
    spec: str
    programs: tuple[str, ...]
    fetched_on: tuple[str, ...]
    advice: str


POSTGRESQL = Package(
    "postgresql=18",
    ("postgres", "initdb"),
    (LINUX_X86, MAC_X86, MAC_ARM),
    "PostgreSQL (Debian: apt install postgresql)",
)
REDIS = Package(
    "redis-server=8",
    ("redis-server",),
    (LINUX_X86, MAC_X86, MAC_ARM),
    "Redis (Debian: apt install redis-server)",
)
ETCD = Package(
    "etcd=3.4.16",
    ("etcd",),
    (LINUX_X86, MAC_X86),
    "etcd (Debian: apt install etcd-server; macOS: brew install etcd)",
)
KUBERNETES = Package(
    "kubernetes-server=1.34.3",
    ("kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    (LINUX_X86, MAC_ARM),
    "kube-apiserver, kube-controller-manager and kube-scheduler from Kubernetes 1.34",
)
KUBECTL = Package(
    "kubernetes-client=1.34.3",
    ("kubectl",),
    (LINUX_X86, MAC_X86, MAC_ARM),
    "kubectl (Debian: apt install kubernetes-client)",
)
KUBELET = Package(
    "kubernetes-node=1.34.3",
    ("kubelet",),
    (LINUX_X86,),
    "kubelet from Kubernetes 1.34",
)
PROMETHEUS = Package(
    "prometheus=2.34.0",
    ("prometheus",),
    (LINUX_X86,),
    "Prometheus (Debian: apt install prometheus; macOS: brew install prometheus)",
)
PACKAGES = (POSTGRESQL, REDIS, ETCD, KUBERNETES, KUBECTL, KUBELET, PROMETHEUS)


def cache_directory() -> Path:
    if chosen := os.environ.get("GPU_PORTAL_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "gpu-portal"


def find_on_system(program: str) -> Path | None:
    # Debian keeps PostgreSQL's server programs off PATH, in a folder for each version.
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), *map(str, debian)]))
    return Path(found).absolute() if found else None


class Programs:
    def __init__(self, supervisor: Supervisor, machine: str | None = None) -> None:
        self._supervisor = supervisor
        self._machine = machine or f"{platform.system()} {platform.machine()}"
        self._cache = cache_directory()

    def path(self, program: str) -> Path:
        package = next(package for package in PACKAGES if program in package.programs)
        self.require(package)
        if self._machine not in package.fetched_on and (found := find_on_system(program)):
            return found
        return prefix_of(self._cache, package.spec) / "bin" / program

    def can_have(self, package: Package) -> bool:
        return self._machine in package.fetched_on or all(map(find_on_system, package.programs))

    def require(self, *packages: Package) -> None:
        """Fetch what is not cached yet, unless something else would still be lacking afterwards."""
        lacking = [f"\n  - {package.advice}" for package in packages if not self.can_have(package)]
        if lacking:
            raise SandboxError(
                f"The sandbox cannot fetch everything that it needs on {self._machine}."
                f" Install the following on PATH, then start again:{''.join(lacking)}"
            )
        specs = [package.spec for package in packages if self._machine in package.fetched_on]
        if missing := self._not_cached(specs):
            argv = python_module("portal.sandbox.download", self._cache, *missing)
            self._supervisor.run_in_view(Command("download", argv))
        if missing := self._not_cached(specs):
            raise SandboxError(
                f"Could not fetch {', '.join(missing)} from conda-forge. Check the network and "
                f"that {self._cache} is writable and has room, then start again. "
                "What has been fetched is kept."
            )

    def _not_cached(self, specs: list[str]) -> list[str]:
        return [spec for spec in specs if not receipt_of(self._cache, spec).exists()]

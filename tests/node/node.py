"""A real containerd and kubelet, as two more children of a sandbox."""

import json
import os
import signal
import subprocess
from pathlib import Path

from portal.sandbox.child import Layer, Service
from portal.sandbox.directory import write_private
from portal.sandbox.errors import SandboxError
from portal.sandbox.launcher import Command
from portal.sandbox.nodes import hardware
from tests.node import images, namespaces
from tests.node.namespaces import BRIDGE, NODE_ADDRESS, POD_NETWORK

NAME = "real-node"
GPU, GPUS = "nvidia.com/gpu", 8
LABELS = {f"{GPU}.product": "Imaginary-GPU"}

CNI_PLUGINS = "/usr/lib/cni"
SOCKET = Path("/run/containerd/containerd.sock")

CONTAINERD = """\
version = 2
# This one would make a folder in the host's /opt.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
containerd.snapshotter = "{snapshotter}"
cni.bin_dir = "{plugins}"
cni.conf_dir = "{networks}"
"""
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": BRIDGE,
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": POD_NETWORK, "gateway": NODE_ADDRESS}]],
            },
        }
    ],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": NODE_ADDRESS,
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "authorization": {"mode": "AlwaysAllow"},
    "resolvConf": "",
    "nodeLeaseDurationSeconds": 4 * hardware.HEARTBEAT_SECONDS,
    # What a kubelet has to do without when the machine is not its own.
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {},
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    # No image could be pulled again.
    "imageGCHighThresholdPercent": 100,
}


class Node:
    def __init__(self, sandbox):
        if not namespaces.are_entered():
            raise SandboxError("A kubelet would change this machine. Run: python -m tests.node")
        self._sandbox, self._ground = sandbox, sandbox.ground
        self._folder = self._ground.directory.folder("node")
        self._snapshotter = "overlayfs" if _can_overlay(self._folder / "trial") else "native"
        self._start_containerd()
        self._start_kubelet()

    def load(self, image):
        """Put an image on the node, and return its reference."""
        argv = ["ctr", "--namespace=k8s.io", "images", "import"]
        self._ground.supervisor.run(
            Command("ctr", [*argv, f"--snapshotter={self._snapshotter}", image.archive])
        )
        return image.reference

    def _start_containerd(self):
        pause = images.small()
        networks = self._ground.directory.folder("networks")
        write_private(networks / "pods.conflist", json.dumps(NETWORK))
        settings = CONTAINERD.format(
            pause=pause.reference,
            snapshotter=self._snapshotter,
            plugins=CNI_PLUGINS,
            networks=networks,
        )
        file = write_private(self._folder / "containerd.toml", settings)
        self._start("containerd", ["containerd", f"--config={file}"], SOCKET.exists)
        self.load(pause)

    def _start_kubelet(self):
        plane, certificates = self._sandbox.cluster(), self._sandbox.certificates()
        settings = KUBELET | {
            "tlsCertFile": str(certificates.certificate),
            "tlsPrivateKeyFile": str(certificates.key),
            "authentication": {
                "x509": {"clientCAFile": str(certificates.authority)},
                "webhook": {"enabled": False},
            },
            "volumePluginDir": str(self._ground.directory.folder("volume-plugins")),
        }
        argv = [
            self._ground.programs.path("kubelet"),
            f"--config={write_private(self._folder / 'kubelet.json', json.dumps(settings))}",
            f"--kubeconfig={plane.kubeconfig}",
            f"--hostname-override={NAME}",
            f"--node-ip={NODE_ADDRESS}",
            f"--node-labels={','.join(map('='.join, LABELS.items()))}",
        ]
        path = f"{hardware.NODES}/{NAME}"

        def is_ready():
            return bool(node := plane.api.find(path)) and hardware.is_in_service(node)

        self._start("kubelet", argv, is_ready)
        # With no device plugin, a kubelet counts these and hands a container nothing.
        gpus = {GPU: str(GPUS)}
        plane.api.patch(f"{path}/status", {"status": {"capacity": gpus, "allocatable": gpus}})

    def _start(self, name, argv, is_ready):
        service = Service(
            name, argv, stop_signal=signal.SIGKILL, layer=Layer.CLUSTER, is_ready=is_ready
        )
        self._ground.supervisor.start(service)


def _can_overlay(folder):
    """Older kernels cannot in a user namespace, and then each container copies its image."""
    layers = {f"{name}dir": folder / name for name in ("lower", "upper", "work")}
    for layer in layers.values():
        layer.mkdir(parents=True)
    options = ",".join(["userxattr", *(f"{key}={path}" for key, path in layers.items())])
    command = ["mount", "-t", "overlay", "-o", options, "overlay", folder / "lower"]
    if subprocess.run(command, capture_output=True).returncode:
        return False
    try:
        os.setxattr(folder / "upper", "user.trial", b"")
    except OSError:
        return False
    return True

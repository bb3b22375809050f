"""The Nodes and ResourceSlices of simulated machines."""

import time
import uuid

from portal.sandbox.errors import SandboxError
from portal.sandbox.kubeapi import KubeApi, KubeError, Object

SIMULATED = "sandbox/simulated"
OFFLINE = "sandbox/offline"
HEARTBEAT_SECONDS = 4

DRIVER = "hami-core-gpu.project-hami.io"
DRIVER_VERSION = "550.144.3"
CUDA_VERSION = "12.4"

DEMO_NODES = ("gpu-node-1", "gpu-node-2")
DEMO_MODEL = "Tesla V100-PCIE-32GB"

NODES = "/api/v1/nodes"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"

HEALTH_TAINTS = {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}


def register_demo_hardware(api: KubeApi) -> None:
    for name in DEMO_NODES:
        add_node(api, name, cards=1, model=DEMO_MODEL, memory_mib=32768, wait=False)


def add_node(
    api: KubeApi,
    name: str,
    *,
    cards: int,
    model: str,
    memory_mib: int,
    cpu: str = "32",
    memory: str = "256Gi",
    wait: bool = True,
) -> None:
    """Register a node with shareable cards, if it is new, and wait until it takes pods."""
    try:
        node = api.create(_node(name, {"cpu": cpu, "memory": memory, "pods": "250"}))
    except KubeError as error:
        if error.status != 409:
            raise
        node = api.get(f"{NODES}/{name}")
    # The 1.34 scheduler shares only the first card of a slice, so each card gets its own.
    for minor in range(cards):
        api.apply(_slice(node, minor, cards, _card(name, minor, model, memory_mib)))
    deadline = time.monotonic() + 60
    while wait and not is_in_service(api.get(f"{NODES}/{name}")):
        if time.monotonic() > deadline:
            raise SandboxError(f"Node {name} did not become ready.")
        time.sleep(0.02)


def remove_node(api: KubeApi, name: str) -> None:
    """Remove a node, and at once what Kubernetes would collect after it a minute later."""
    api.delete(f"{NODES}/{name}", missing_ok=True)
    api.delete(f"{SLICES}?fieldSelector=spec.nodeName={name}")
    for pod in api.get("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")["items"]:
        api.delete(pod_path(pod), missing_ok=True, gracePeriodSeconds=0)


def pod_path(pod: Object) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


def is_offline(node: Object) -> bool:
    return OFFLINE in node["metadata"].get("annotations", {})


def is_ready(node: Object) -> bool:
    conditions = node["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def is_in_service(node: Object) -> bool:
    taints = {taint["key"] for taint in node["spec"].get("taints", [])}
    return is_ready(node) and not taints & HEALTH_TAINTS


def kubelet_port(node: Object) -> int:
    return int(node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"])


def owned_by(node: Object) -> list[Object]:
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    return [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": True}]


def _node(name: str, capacity: dict[str, str]) -> Object:
    labels = {
        SIMULATED: "true",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": capacity, "allocatable": capacity},
    }


def _slice(node: Object, minor: int, cards: int, card: Object) -> Object:
    name = node["metadata"]["name"]
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": f"{name}-gpu-{minor}", "ownerReferences": owned_by(node)},
        "spec": {
            "driver": DRIVER,
            "nodeName": name,
            "pool": {"name": name, "generation": 1, "resourceSliceCount": cards},
            "devices": [card],
        },
    }


def _card(node: str, minor: int, model: str, memory_mib: int) -> Object:
    return {
        "name": f"hami-gpu-{minor}",
        "allowMultipleAllocations": True,
        "attributes": {
            "type": {"string": "hami-gpu"},
            "uuid": {"string": f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{minor}.{node}')}"},
            "minor": {"int": minor},
            "productName": {"string": model},
            "brand": {"string": "Tesla"},
            "architecture": {"string": "Volta"},
            "pcieBusID": {"string": f"0000:{minor + 1:02x}:00.0"},
            "cudaComputeCapability": {"version": "7.0.0"},
            "driverVersion": {"version": DRIVER_VERSION},
            "cudaDriverVersion": {"version": f"{CUDA_VERSION}.0"},
        },
        "capacity": {
            "cores": _shareable("100", least="0", step="1"),
            "memory": _shareable(f"{memory_mib}Mi", least="1Mi", step="1Mi"),
        },
    }


def _shareable(whole: str, *, least: str, step: str) -> Object:
    valid_range = {"min": least, "max": whole, "step": step}
    return {"value": whole, "requestPolicy": {"default": whole, "validRange": valid_range}}

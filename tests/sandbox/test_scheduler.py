"""The profiles of the real scheduler."""

import pytest

from gpu.clusterconfig.scheduler import BINPACK
from portal.sandbox.nodes.hardware import NODES
from tests.support.waiting import eventually

GPU = "nvidia.com/gpu"


def deploy(rig, name, scheduler, *, resource=GPU, replicas=1):
    """Create a Deployment of one-GPU pods, and return the nodes that they were given."""
    spec = rig.pod_spec("sleep infinity")
    spec |= {"schedulerName": scheduler, "nodeSelector": {"rig": rig.name}}
    spec["containers"][0]["resources"] = {"limits": {"cpu": 2, "memory": "8Gi", resource: 1}}
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    deployment = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    rig.create("apps/v1", "Deployment", name, deployment)

    def placed():
        pods = [pod for pod in rig.pods() if pod["metadata"]["labels"]["app"] == name]
        nodes = [pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"]]
        return len(nodes) == replicas and set(nodes)

    return eventually(placed)


def two_nodes(rig, resource=GPU):
    return {rig.add_node(resources={resource: 4}) for _ in range(2)}


@pytest.mark.parametrize(
    ("scheduler", "resource", "nodes_used"),
    [
        (BINPACK, GPU, 1),
        (BINPACK, "amd.com/gpu", 1),
        ("default-scheduler", GPU, 2),
        ("volcano", GPU, 2),
    ],
)
def test_only_binpack_fills_one_node_and_leaves_the_next_free(rig, scheduler, resource, nodes_used):
    two_nodes(rig, resource)
    placements = [deploy(rig, f"app-{n}", scheduler, resource=resource) for n in range(4)]
    assert len(set.union(*placements)) == nodes_used


def test_neither_a_cached_image_nor_a_sibling_draws_a_pod_to_the_free_node(kube, rig):
    nodes = two_nodes(rig)
    busy = deploy(rig, "first", BINPACK)
    [free] = nodes - busy
    image = {"names": ["example/trainer:1"], "sizeBytes": 20 * 2**30}
    kube.patch(f"{NODES}/{free}/status", {"status": {"images": [image]}})
    assert deploy(rig, "rest", BINPACK, replicas=3) == busy

"""A project on the real node's whole GPUs."""

import itertools
from dataclasses import replace

from gpu.backends.base import RenderContext
from gpu.rules.catalog.products import ProductSpec, Scheduling
from gpu.rules.kube.ownership import NAME_LABEL, RunIdentity
from portal.sandbox.real_node.configuration import LABEL
from portal.sandbox.real_node.node import PATH as NODE_PATH
from tests.support.data.builders import definition
from tests.support.lab import Lab
from tests.support.waiting import eventually

GPU, GPUS = "nvidia.com/gpu", 8
GPU_LABELS = {f"{GPU}.product": "Imaginary-GPU"}

WHOLE = ProductSpec(
    slug="whole",
    name="Whole GPU",
    backend="whole",
    gpu_model="Imaginary GPU",
    memory_mib=16384,
    compute_percent=100,
    # The node has only this machine's cores to offer.
    default_cpu="50m",
    default_memory="1Gi",
    settings={"node_labels": GPU_LABELS, "per_node": GPUS},
)

_numbers = itertools.count(1)


def add_gpus(api):
    """With no device plugin, a kubelet counts these GPUs and hands a container nothing."""
    gpus = {GPU: str(GPUS)}
    api.patch(NODE_PATH, {"metadata": {"labels": GPU_LABELS}})
    api.patch(f"{NODE_PATH}/status", {"status": {"capacity": gpus, "allocatable": gpus}})


def _name(pod):
    return pod["metadata"].get("labels", {}).get(NAME_LABEL)


class NodeLab(Lab):
    def __init__(self, demo, kube, product, image, **project):
        super().__init__(demo, kube, f"lab-{next(_numbers)}", product, cluster="sandbox", **project)
        self.image = image

    def body(self, name, **fields):
        return super().body(name, **{"image": self.image} | fields)

    def output(self, command, name="job", **fields):
        """Run a job, which must succeed, and return its log."""
        job = self.launch(name, kind="job", command=command, **fields)
        eventually(lambda: self.get(job)["finished"], timeout=60)
        assert self.get(job)["state"] == "succeeded", (self.get(job), self.log(job))
        return self.log(job)

    def add(self, kind, name, spec):
        """A pod that is made by hand has no product to keep it off the simulated nodes."""
        return super().add(kind, name, {"nodeSelector": LABEL} | spec if kind == "Pod" else spec)

    def pod_of(self, workload):
        (pod,) = [p for p in self.objects("pods") if _name(p) == workload["name"]]
        return pod

    def order(self, command, **fields):
        """What a back end would be given, for a test that makes its pod by hand."""
        self.quota()
        eventually(lambda: self.kube.find(self.path("serviceaccounts", "default")))
        wanted = definition(image=self.image, command=command, cpu="50m", memory="1Gi", **fields)
        wanted = replace(wanted, image_is_preloaded=True)
        identity = RunIdentity("by-hand", self.namespace, "tests", run="1", workload="1")
        return RenderContext(WHOLE, wanted, identity, Scheduling())

    def clear_away(self):
        super().clear_away()
        # A shell that is PID 1 ignores SIGTERM, and would use up the whole grace period.
        self.kube.delete(self.path("pods"), gracePeriodSeconds=1)

"""More simulated machines than the demo has, for two of its products."""

import math
from uuid import uuid4

from portal.sandbox.nodes import fleet, hardware
from portal.sandbox.nodes.gpus.cards import plugin_labels
from portal.sandbox.services.kubeapi import KubeApi

WHOLE, SLICE = "a100-80g", "v100-shared-8g"
#: More than a real machine has. The heartbeats of hundreds of nodes would take a whole core.
_CARDS, _SLICES_OF_A_CARD = 32, 4
_ROOMY = {"cpu": "512", "memory": "4Ti"}


def add_room_for(kube: KubeApi, product: str, units: int) -> None:
    per_node = _CARDS * (_SLICES_OF_A_CARD if product == SLICE else 1)
    for _ in range(math.ceil(units / per_node)):
        name = f"{product}-{uuid4().hex[:8]}"
        if product == SLICE:
            card = {"model": hardware.DEMO_MODEL, "memory_mib": 32768}
            hardware.add_node(kube, name, cards=_CARDS, **card, **_ROOMY)
        else:
            hardware.add_plugin_node(
                kube,
                name,
                card=fleet.A100,
                resources={fleet.NVIDIA: _CARDS},
                labels=plugin_labels(fleet.A100, _CARDS),
                taints=[fleet.NVIDIA],
                **_ROOMY,
            )


def set_readiness(kube: KubeApi, pod_path: str, *, ready: bool) -> None:
    """Set both conditions, as a kubelet does. Only a silent node changes Ready alone."""
    conditions = [{"type": name, "status": str(ready)} for name in ("ContainersReady", "Ready")]
    change = {"status": {"conditions": conditions}}
    kube.patch(f"{pod_path}/status", change, "application/strategic-merge-patch+json")

"""A kube-scheduler profile that fills one node's GPUs before it starts on the next."""

from collections.abc import Sequence

from gpu.rules.objects import Obj

BINPACK = "gpu-binpack"

#: At this weight one GPU in eight counts for more than all of a node's CPU and memory.
_GPU_WEIGHT = 20
#: Either can lift an empty node over a busy one: for its even load, or for an image it has cached.
_RIVAL_SCORES = ("NodeResourcesBalancedAllocation", "ImageLocality")


def binpack_profile(resources: list[str]) -> Obj:
    """Packs by the extended `resources` that a pod asks for, and breaks ties by CPU and memory."""
    weights = {"cpu": 1, "memory": 1} | dict.fromkeys(resources, _GPU_WEIGHT)
    strategy = {
        "type": "MostAllocated",
        "resources": [{"name": name, "weight": weight} for name, weight in weights.items()],
    }
    return {
        "schedulerName": BINPACK,
        # A large cluster is otherwise only sampled, and the sample may miss the fullest node.
        "percentageOfNodesToScore": 100,
        "plugins": {"score": {"disabled": [{"name": name} for name in _RIVAL_SCORES]}},
        "pluginConfig": [
            {"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}},
            # An empty list ends the built-in spreading of replicas, yet honours a pod's own rules.
            {"name": "PodTopologySpread", "args": {"defaultingType": "List"}},
        ],
    }


def scheduler_configuration(resources: list[str], *, stock_profiles: Sequence[str] = ()) -> Obj:
    """The `--config` file of a lone scheduler. `stock_profiles` names unchanged ones to add."""
    stock = [{"schedulerName": name} for name in stock_profiles]
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        # As a second scheduler it would otherwise wait for the lease that the first one holds.
        "leaderElection": {"leaderElect": False},
        "profiles": [*stock, binpack_profile(resources)],
    }

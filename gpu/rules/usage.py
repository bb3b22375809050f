"""What objects take from a quota, counted the way that Kubernetes counts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction

from gpu.rules import quantities
from gpu.rules.objects import Obj, dig, each, is_terminal

#: Amounts by quota key.
Usage = dict[str, Fraction]

CLAIMS_KEY = "count/resourceclaims.resource.k8s.io"
_DEVICES = ".deviceclass.resource.k8s.io/devices"
_COUNTED = {
    "Deployment": "count/deployments.apps",
    "ReplicaSet": "count/replicasets.apps",
    "ResourceClaimTemplate": "count/resourceclaimtemplates.resource.k8s.io",
}
_SYNONYMS = {
    "cpu": "requests.cpu",
    "memory": "requests.memory",
    "ephemeral-storage": "requests.ephemeral-storage",
    "count/pods": "pods",
}


def device_key(device_class: str) -> str:
    return device_class + _DEVICES


def canonical(key: str) -> str:
    return _SYNONYMS.get(key, key)


def read(amounts: Mapping[str, str]) -> Usage:
    return {key: quantities.parse(amount) for key, amount in amounts.items()}


def write(usage: Mapping[str, Fraction]) -> dict[str, str]:
    return {key: quantities.format_for(key, amount) for key, amount in usage.items()}


def total(usages: Iterable[Mapping[str, Fraction]]) -> Usage:
    result: Usage = defaultdict(Fraction)
    for usage in usages:
        for key, amount in usage.items():
            result[key] += amount
    return dict(result)


def usage_of(obj: Obj) -> Usage:
    if obj["kind"] == "Pod":
        return {} if is_terminal(obj) else pod_usage(obj["spec"])
    if obj["kind"] == "ResourceClaim":
        return _claim_usage(obj["spec"])
    return {_COUNTED[obj["kind"]]: Fraction(1)} if obj["kind"] in _COUNTED else {}


def demand_of(manifest: Iterable[Obj]) -> Usage:
    """What a manifest will take once its controllers have made their pods and claims."""
    parts = []
    for obj in manifest:
        parts.append(usage_of(obj))
        if obj["kind"] == "ResourceClaimTemplate":
            parts.append(_claim_usage(obj["spec"]["spec"]))
        elif obj["kind"] == "Deployment":
            parts += [pod_usage(obj["spec"]["template"]["spec"]), usage_of({"kind": "ReplicaSet"})]
    return total(parts)


def pod_usage(spec: Obj) -> Usage:
    inits = each(spec, "initContainers")
    sidecars = [c for c in inits if c.get("restartPolicy") == "Always"]
    usage = total(map(_container_usage, each(spec, "containers") + sidecars))
    # Other init containers run one at a time, before the rest.
    for container in inits:
        for key, amount in _container_usage(container).items():
            usage[key] = max(amount, usage.get(key, amount))
    return usage | {"pods": Fraction(1)}


def _container_usage(container: Obj) -> Usage:
    limits = dig(container, "resources", "limits") or {}
    requests = limits | (dig(container, "resources", "requests") or {})
    # Quota has no `limits.` form of an extended resource: such a key limits nothing.
    return read(
        {f"requests.{name}": amount for name, amount in requests.items()}
        | {f"limits.{name}": amount for name, amount in limits.items() if "/" not in name}
    )


def _claim_usage(spec: Obj) -> Usage:
    parts = [{CLAIMS_KEY: Fraction(1)}]
    for request in each(spec, "devices", "requests"):
        largest: Usage = {}
        for option in request.get("firstAvailable") or [request["exactly"]]:
            # Kubernetes charges a request for all devices as the most that a claim can hold.
            count = Fraction(
                32 if option.get("allocationMode") == "All" else option.get("count", 1)
            )
            key = device_key(option["deviceClassName"])
            largest[key] = max(count, largest.get(key, count))
        parts.append(largest)
    return total(parts)


def is_pod_key(key: str) -> bool:
    """Whether pods are charged to this key. A quota with scopes limits nothing else."""
    return key == "pods" or key.startswith(("requests.", "limits."))

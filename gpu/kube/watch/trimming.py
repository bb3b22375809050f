"""Trimming watched objects to the fields that the rules read, to save the watcher's memory."""

from typing import Any

from gpu.rules.kube.api_types import header_of
from gpu.rules.kube.objects import Obj

#: True keeps a field whole. A dictionary keeps those keys of it, or of each of its items.
Shape = dict[str, Any]


def _keep(*names: str, **nested: Shape) -> Shape:
    return dict.fromkeys(names, True) | nested


_METADATA = _keep(
    "name",
    "namespace",
    "uid",
    "generation",
    "labels",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    ownerReferences=_keep("kind", "uid", "controller"),
)
_CONDITIONS = _keep("type", "status", "reason", "message", "lastTransitionTime")
_CONTAINERS = _keep("name", "resources", "restartPolicy", "ports")
_WHOLE_SPEC = _keep("spec")

_SHAPES: dict[str, Shape] = {
    "DataVolume": _keep(status=_keep(conditions=_CONDITIONS)),
    "Deployment": _keep(spec=_keep("replicas"), status=_keep(conditions=_CONDITIONS)),
    "Event": _keep("reason", "message", "lastTimestamp", "eventTime", involvedObject=_keep("uid")),
    "Job": _keep(spec=_keep("suspend"), status=_keep(conditions=_CONDITIONS)),
    "LimitRange": _WHOLE_SPEC,
    "Node": _keep(
        spec=_keep("unschedulable", "taints"),
        status=_keep("allocatable", "capacity", conditions=_keep("type", "status")),
    ),
    "Pod": _keep(
        spec=_keep(
            "nodeName",
            "nodeSelector",
            "hostUsers",
            "restartPolicy",
            "schedulerName",
            "resourceClaims",
            "readinessGates",
            "priorityClassName",
            "activeDeadlineSeconds",
            containers=_CONTAINERS,
            initContainers=_CONTAINERS,
        ),
        status=_keep(
            "phase",
            "podIP",
            "startTime",
            "reason",
            "message",
            "resourceClaimStatuses",
            conditions=_CONDITIONS,
            containerStatuses=_keep("name", "ready", "state", "lastState", "restartCount"),
        ),
    ),
    "ResourceClaim": _keep("spec", status=_keep(allocation=_keep("devices"))),
    "ResourceClaimTemplate": _keep(spec=_WHOLE_SPEC),
    "ResourceQuota": _keep("spec", "status"),
    "ResourceSlice": _WHOLE_SPEC,
    "PodGroup": _keep(status=_keep("phase", conditions=_CONDITIONS)),
    "VirtualMachine": _keep(
        spec=_keep("runStrategy", template=_keep(spec=_keep(volumes=_keep("dataVolume")))),
        status=_keep("printableStatus", conditions=_CONDITIONS),
    ),
    "VirtualMachineInstance": _keep(
        status=_keep("phase", conditions=_CONDITIONS, interfaces=_keep("ipAddress"))
    ),
    "VolcanoJob": _keep(
        spec=_keep("minAvailable", tasks=_keep("minAvailable", "replicas")), status=_keep("state")
    ),
    "Workload": _keep(spec=_keep("active"), status=_keep(conditions=_CONDITIONS)),
}


def needs_only_metadata(type_name: str) -> bool:
    return type_name not in _SHAPES


def trim(type_name: str, obj: Obj) -> Obj:
    shape = {"metadata": _METADATA, **_SHAPES.get(type_name, {})}
    return {**header_of(type_name), **_cut(obj, shape)}


def _cut(value: Any, shape: Shape) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return [_cut(item, shape) for item in value]
    return {
        key: value[key] if inner is True else _cut(value[key], inner)
        for key, inner in shape.items()
        if key in value
    }

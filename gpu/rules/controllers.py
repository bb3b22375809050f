"""How the object that owns a run's pods is made inert, switched on, and kept as it was."""

import copy

from gpu.rules.objects import Obj, dig

CONTROLLER_KINDS = ("Deployment",)


def is_controller(obj: Obj) -> bool:
    return obj["kind"] in CONTROLLER_KINDS


def inert(obj: Obj) -> Obj:
    """A copy that starts nothing, so that a create which arrives late or twice does no harm."""
    obj = copy.deepcopy(obj)
    if is_controller(obj):
        obj["spec"]["replicas"] = 0
    return obj


def is_inert(obj: Obj) -> bool:
    return not is_controller(obj) or dig(obj, "spec", "replicas") == 0


def activation(uid: str) -> list[Obj]:
    """A JSON patch. Unlike an apply, it cannot bring a deleted object back or touch a namesake."""
    return [
        {"op": "test", "path": "/metadata/uid", "value": uid},
        {"op": "replace", "path": "/spec/replicas", "value": 1},
    ]


def has_drifted(controller: Obj) -> bool:
    return bool(dig(controller, "spec", "replicas") != 1)

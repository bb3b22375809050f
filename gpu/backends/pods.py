"""The hardened pod that every container back end starts from."""

import re
from typing import Any

from gpu.backends.base import Order
from gpu.rules import quantities
from gpu.rules.definitions import Definition
from gpu.rules.objects import Obj
from gpu.rules.offers import Offer

CONTAINER = "workload"
NONROOT = 65532
NVIDIA = "nvidia.com/gpu"
#: The starts of the names of a run's own Secrets.
ENV_SECRET, PULL_SECRET = "env", "pull"
HOME = "/home/user"


def literal(text: str) -> str:
    """Escape text for a command or an env value, where a kubelet expands `$(VAR)` and `$$`."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def placement(offer: Offer, taint: str, **constraints: Any) -> Obj:
    """The part of a pod's spec that decides where it may go."""
    wanted = {
        "schedulerName": offer.settings.get("scheduler"),
        "nodeSelector": offer.settings.get("node_labels"),
        "tolerations": [{"key": taint, "operator": "Exists", "effect": "NoSchedule"}],
        **constraints,
    }
    return {key: value for key, value in wanted.items() if value}


def priority(order: Order) -> Obj:
    name = order.scheduling.priority_class
    return {"priorityClassName": name} if name else {}


def pod_spec(order: Order, placed: Obj) -> Obj:
    definition = order.definition
    # Memory-backed volumes count against the container's limit, so this takes nothing extra.
    shared_memory = quantities.format_bytes(quantities.parse(definition.memory) // 2)
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": NONROOT,
            "runAsGroup": NONROOT,
            "fsGroup": NONROOT,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **placed,
        **_pull_secret(order),
        **priority(order),
        "containers": [_container(order)],
        "volumes": [
            {"name": "home", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": shared_memory}},
        ],
    }


def _pull_secret(order: Order) -> Obj:
    name = order.identity.name_for(PULL_SECRET)
    return {"imagePullSecrets": [{"name": name}]} if order.definition.pull_secret else {}


def _container(order: Order) -> Obj:
    definition, source = order.definition, order.identity.name_for(ENV_SECRET)
    # One by one, because a shared slice's contract forbids `envFrom`.
    secret_env = [
        {"name": variable, "valueFrom": {"secretKeyRef": {"name": source, "key": key}}}
        for variable, key in sorted(definition.secret_env.items())
    ]
    size = {"cpu": definition.cpu, "memory": definition.memory}
    # The uid has no passwd entry, so programs can learn a home and a user name only from here.
    env = {"HOME": HOME, "USER": "user"} | dict(sorted(definition.env.items()))
    return {
        "name": CONTAINER,
        "image": definition.image,
        **_command(definition),
        "env": [
            {"name": name, "value": literal(value)}
            for name, value in env.items()
            if name not in definition.secret_env
        ]
        + secret_env,
        **_port(definition),
        "resources": {"requests": dict(size), "limits": dict(size)},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [
            {"name": "home", "mountPath": HOME},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }


def _command(definition: Definition) -> Obj:
    parts = (
        {"command": ["/bin/sh", "-ec"], "args": [definition.command]}
        if isinstance(definition.command, str)
        else {"command": definition.command or [], "args": definition.args}
    )
    return {key: list(map(literal, words)) for key, words in parts.items() if words}


def _port(definition: Definition) -> Obj:
    if definition.port is None:
        return {}
    probe: Obj = (
        {"httpGet": {"path": definition.health_path, "port": definition.port}}
        if definition.health_path
        else {"tcpSocket": {"port": definition.port}}
    )
    return {
        "ports": [{"name": "app", "containerPort": definition.port}],
        "readinessProbe": probe | {"periodSeconds": 2, "timeoutSeconds": 2, "failureThreshold": 5},
    }

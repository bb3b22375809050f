"""The hardened pod that every container back end starts from."""

import re
from typing import Any

from gpu.backends.base import Order
from gpu.rules import quantities
from gpu.rules.definitions import TOKEN_VARIABLE, Definition
from gpu.rules.objects import Obj
from gpu.rules.offers import Offer
from gpu.rules.states import Kind

CONTAINER = "workload"
NONROOT = 65532
NVIDIA = "nvidia.com/gpu"
#: The starts of the names of a run's own Secrets.
ENV_SECRET, PULL_SECRET = "env", "pull"
#: The key of a notebook's token in the first of them. No project secret can have this name.
TOKEN_KEY = ".token"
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
    keys = dict(definition.secret_env)
    # A download has no Secret to go with it, so Jupyter makes up a token and logs it.
    if definition.kind == Kind.NOTEBOOK and order.identity.run:
        keys[TOKEN_VARIABLE] = TOKEN_KEY
    # One by one, because a shared slice's contract forbids `envFrom`.
    secret_env = [
        {"name": variable, "valueFrom": {"secretKeyRef": {"name": source, "key": key}}}
        for variable, key in sorted(keys.items())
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
    command = definition.command
    if definition.kind == Kind.NOTEBOOK and not command:
        command = _jupyter_lab(definition)
    parts = (
        {"command": ["/bin/sh", "-ec"], "args": [command]}
        if isinstance(command, str)
        else {"command": command or [], "args": definition.args}
    )
    return {key: list(map(literal, words)) for key, words in parts.items() if words}


def _jupyter_lab(definition: Definition) -> list[str]:
    return [
        *("jupyter", "lab", "--no-browser", "--ip=0.0.0.0", f"--port={definition.port}"),
        *(f"--ServerApp.root_dir={HOME}", "--ServerApp.allow_remote_access=True"),
    ]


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

"""The hardened pod that every container back end starts from."""

import re

from gpu.rules import quantities
from gpu.rules.definitions import Definition
from gpu.rules.objects import Obj
from gpu.rules.ownership import Identity

CONTAINER = "workload"
NONROOT = 65532
HOME = "/home/user"


def literal(text: str) -> str:
    """Escape text for a command or an env value, where a kubelet expands `$(VAR)` and `$$`."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def pod_spec(definition: Definition, *, taint: str = "nvidia.com/gpu") -> Obj:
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
        "tolerations": [{"key": taint, "operator": "Exists", "effect": "NoSchedule"}],
        "containers": [_container(definition)],
        "volumes": [
            {"name": "home", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": shared_memory}},
        ],
    }


def deployment(identity: Identity, metadata: Obj, pod: Obj) -> Obj:
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": identity.name, "namespace": identity.namespace, **metadata},
        "spec": {
            "replicas": 1,
            # A rolling update would need a second GPU while the first is still held.
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": identity.selector},
            "template": {"metadata": metadata, "spec": pod},
        },
    }


def _container(definition: Definition) -> Obj:
    size = {"cpu": definition.cpu, "memory": definition.memory}
    # The uid has no passwd entry, so programs can learn a home and a user name only from here.
    env = {"HOME": HOME, "USER": "user"} | dict(sorted(definition.env.items()))
    return {
        "name": CONTAINER,
        "image": definition.image,
        **_command(definition),
        "env": [{"name": name, "value": literal(value)} for name, value in env.items()],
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

"""The hardened pod that every container back end starts from."""

import re
from collections.abc import Iterator
from typing import Any

from gpu.backends import wrappers
from gpu.backends.base import Order
from gpu.rules import quantities
from gpu.rules.definitions import TOKEN_VARIABLE, Definition
from gpu.rules.mounts import HOME, HOME_VOLUME, SHARED_MEMORY, SOURCE
from gpu.rules.objects import Obj
from gpu.rules.offers import Offer
from gpu.rules.states import Kind

CONTAINER = "workload"
NVIDIA = "nvidia.com/gpu"
#: The starts of the names of a run's own Secrets.
ENV_SECRET, PULL_SECRET = "env", "pull"
#: The key of a notebook's token in the first of them. No project secret can have this name.
TOKEN_KEY = ".token"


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


def grace(definition: Definition) -> Obj:
    seconds = definition.grace_period
    return {"terminationGracePeriodSeconds": seconds} if seconds else {}


def pod_spec(order: Order, placed: Obj) -> Obj:
    definition = order.definition
    group, *others = definition.groups or [definition.uid]
    volumes = list(_volumes(definition))
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": definition.uid,
            "runAsGroup": group,
            **({"supplementalGroups": others} if others else {}),
            "fsGroup": group,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **placed,
        **_pull_secret(order),
        **priority(order),
        **grace(definition),
        "containers": [_container(order) | {"volumeMounts": [mount for _, mount in volumes]}],
        "volumes": [volume for volume, _ in volumes],
    }


def _volumes(definition: Definition) -> Iterator[tuple[Obj, Obj]]:
    """Each as the pod has it, and as its container does."""

    def pair(name: str, path: str, source: Obj, **options: bool) -> tuple[Obj, Obj]:
        return {"name": name, **source}, {"name": name, "mountPath": path, **options}

    def claim(volume: str, **options: bool) -> Obj:
        return {"persistentVolumeClaim": {"claimName": definition.claims[volume], **options}}

    scratch: Obj = {"emptyDir": {}}
    yield pair("home", HOME, claim(HOME_VOLUME) if definition.home else scratch)
    # Memory-backed volumes count against the container's limit, so this takes nothing extra.
    size = quantities.format_bytes(quantities.parse(definition.memory) // 2)
    yield pair("shm", SHARED_MEMORY, {"emptyDir": {"medium": "Memory", "sizeLimit": size}})
    if definition.source and definition.kind != Kind.NOTEBOOK:
        yield pair("source", SOURCE, scratch)
    for mount in definition.mounts:
        # On the claim too, or the kubelet would hand a dataset's files to this pod's group.
        options = {"readOnly": True} if mount["read_only"] else {}
        source = claim(mount["name"], **options)
        yield pair(f"volume-{mount['name']}", mount["path"], source, **options)


def _pull_secret(order: Order) -> Obj:
    name = order.identity.name_for(PULL_SECRET)
    return {"imagePullSecrets": [{"name": name}]} if order.definition.pull_secret else {}


def _container(order: Order) -> Obj:
    definition, source = order.definition, order.identity.name_for(ENV_SECRET)
    keys = dict(definition.secret_env)
    if definition.source and definition.source["secret"]:
        keys[wrappers.GIT_SECRET] = definition.source["secret"]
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
            if name not in keys
        ]
        + secret_env,
        **_port(definition),
        "resources": {"requests": dict(size), "limits": dict(size)},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _command(definition: Definition) -> Obj:
    command = definition.command
    if definition.kind == Kind.NOTEBOOK and not command:
        command = _jupyter_lab(definition)
    args = definition.args
    if isinstance(command, str):
        shell = (
            wrappers.relayed(command) if definition.grace_period else ["/bin/sh", "-ec", command]
        )
        command, args = shell[:-1], shell[-1:]
    parts = {"command": wrappers.checkout(definition) + (command or []), "args": args}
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

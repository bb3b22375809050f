"""What the portal makes for a project in managed mode."""

from gpu.clusterconfig import rbac
from gpu.rules.objects import Obj
from gpu.rules.ownership import INSTALLATION_LABEL
from gpu.rules.quotas import OWN_QUOTA


def namespace(name: str, installation: str) -> Obj:
    # The portal's own pods meet `restricted`. A pod that a member applies by hand gets a warning
    # for falling short of that, and is refused for falling short of `baseline`.
    labels = {
        INSTALLATION_LABEL: installation,
        "pod-security.kubernetes.io/enforce": "baseline",
        "pod-security.kubernetes.io/warn": "restricted",
    }
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def network_policy(namespace_name: str, installation: str) -> Obj:
    """Let in the project's own pods and the portal, and no other tenant."""
    portal = {"matchLabels": {"kubernetes.io/metadata.name": rbac.NAMESPACE}}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": _metadata(rbac.NAME, namespace_name, installation),
        "spec": {
            "podSelector": {},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": {}}, {"namespaceSelector": portal}]}],
        },
    }


def quota(namespace_name: str, installation: str, hard: dict[str, str]) -> Obj:
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": _metadata(OWN_QUOTA, namespace_name, installation),
        "spec": {"hard": hard},
    }


def _metadata(name: str, namespace_name: str, installation: str) -> Obj:
    return {"name": name, "namespace": namespace_name, "labels": {INSTALLATION_LABEL: installation}}

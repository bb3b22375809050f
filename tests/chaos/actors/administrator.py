"""The cluster's administrator, who has kubectl and puts objects among the portal's."""

import uuid

from gpu.clusterconfig import rbac
from portal.sandbox.nodes import fleet
from portal.sandbox.services.kubeapi import KubeApi, Object
from tests.chaos.lives import NAME_LABEL, RUN_LABEL
from tests.chaos.plan import BYSTANDER, PLATFORM_QUOTA

#: The namespace of the portal's account on the cluster that is in external mode.
PLATFORM = "platform"
_INSTALLATION = "gpu-portal/installation"
_RIGHTS = [
    *((verb, "apps", "deployments") for verb in ("create", "patch", "delete")),
    *((verb, "", "pods") for verb in ("create", "delete")),
    *((verb, "", "secrets") for verb in ("create", "get")),
    *(("create", "batch", "jobs"), ("delete", "", "persistentvolumeclaims")),
]


def open_namespace(kube: KubeApi, name: str) -> None:
    """As a platform does for a project in external mode. Safe to repeat."""
    for each in (PLATFORM, name):
        kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": each}})
    for obj in rbac.external_rbac([PLATFORM, name]):
        kube.apply(obj)
    hard = {f"requests.{fleet.NVIDIA}": str(PLATFORM_QUOTA)}
    kube.apply(_named("ResourceQuota", name, "platform") | {"spec": {"hard": hard}})


def add_bystanders(kube: KubeApi, namespace: str) -> None:
    """A claim, and a Deployment that looks like one which the portal has left behind."""
    own = kube.get(f"/api/v1/namespaces/{namespace}")["metadata"]["labels"]
    # A selector cannot change, so a second call has to give the same labels.
    run = uuid.uuid5(uuid.NAMESPACE_DNS, namespace)
    labels = {_INSTALLATION: own.get(_INSTALLATION, ""), RUN_LABEL: str(run)}
    labels |= {NAME_LABEL: BYSTANDER}
    template = {"metadata": {"labels": labels}, "spec": _pod_spec({})}
    deployment = _named("Deployment", namespace) | {"apiVersion": "apps/v1"}
    deployment["metadata"]["labels"] = labels
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    kube.apply(deployment | {"spec": spec})
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    kube.apply(_named("PersistentVolumeClaim", namespace) | {"spec": size})


def remove_bystanders(kube: KubeApi, namespace: str) -> None:
    """The portal would go on looking at the Deployment, during all later seeds."""
    kube.delete(f"/apis/apps/v1/namespaces/{namespace}/deployments/{BYSTANDER}", missing_ok=True)


def add_gpu_pod(kube: KubeApi, namespace: str) -> str:
    """Run a pod on one GPU in the project that is in external mode, and return its path."""
    spec = _pod_spec({fleet.NVIDIA: "1"}) | {"nodeSelector": {"example.org/model": PLATFORM}}
    return kube.path_of(kube.create(_named("Pod", namespace) | {"spec": spec}))


def rights_outside_projects(kube: KubeApi) -> list[str]:
    accounts = [f"system:serviceaccount:{home}:{rbac.NAME}" for home in (rbac.NAMESPACE, PLATFORM)]
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
    allowed = []
    for user in accounts:
        for verb, group, resource in _RIGHTS:
            wanted = {"namespace": "default", "verb": verb, "group": group, "resource": resource}
            asked = review | {"metadata": {}, "spec": {"user": user, "resourceAttributes": wanted}}
            if kube.create(asked)["status"]["allowed"]:
                allowed.append(f"{verb} {resource}")
    return allowed


def _named(kind: str, namespace: str, name: str = BYSTANDER) -> Object:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}}


def _pod_spec(gpus: dict[str, str]) -> Object:
    security = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "main", "image": "busybox", "resources": {"limits": gpus}}
    return {"containers": [container | {"securityContext": security}]}

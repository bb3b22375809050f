"""Where each kind of object lives in the API."""

from urllib.parse import quote

_CORE, _APPS, _DRA = "/api/v1", "/apis/apps/v1", "/apis/resource.k8s.io/v1"

_KINDS = {
    "Deployment": (_APPS, "deployments"),
    "DeviceClass": (_DRA, "deviceclasses"),
    "Event": (_CORE, "events"),
    "LimitRange": (_CORE, "limitranges"),
    "Namespace": (_CORE, "namespaces"),
    "NetworkPolicy": ("/apis/networking.k8s.io/v1", "networkpolicies"),
    "Node": (_CORE, "nodes"),
    "Pod": (_CORE, "pods"),
    "ReplicaSet": (_APPS, "replicasets"),
    "ResourceClaim": (_DRA, "resourceclaims"),
    "ResourceClaimTemplate": (_DRA, "resourceclaimtemplates"),
    "ResourceQuota": (_CORE, "resourcequotas"),
    "ResourceSlice": (_DRA, "resourceslices"),
    "SelfSubjectAccessReview": ("/apis/authorization.k8s.io/v1", "selfsubjectaccessreviews"),
}


def path_of(kind: str, namespace: str = "", name: str = "") -> str:
    prefix, plural = _KINDS[kind]
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{prefix}{scope}/{plural}" + (f"/{quote(name, safe='')}" if name else "")

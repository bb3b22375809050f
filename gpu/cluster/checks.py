"""The connection test: can the portal reach a cluster, and may it do its work there?"""

from collections.abc import Iterator
from dataclasses import dataclass

from gpu.cluster.client import Kube
from gpu.cluster.errors import ClusterError
from gpu.clusterconfig import rbac
from gpu.models import Cluster
from gpu.rules.apitypes import TYPES
from gpu.rules.objects import Obj
from gpu.rules.states import QuotaMode


@dataclass(frozen=True)
class ConnectionReport:
    ok: bool
    message: str


def check_connection(cluster: Cluster) -> ConnectionReport:
    kube = Kube(cluster)
    managed = cluster.quota_mode == QuotaMode.MANAGED
    project = None if managed else cluster.projects.first()
    in_use = cluster.types_in_use() - {"QueueView"} if cluster.pk else set()
    groups = {TYPES[name].version.partition("/")[0] for name in in_use}
    rules = rbac.NAMESPACED_RULES + [r for r in rbac.ADD_ON_RULES if r["apiGroups"][0] in groups]
    try:
        connected = f"Connected to Kubernetes {kube.version()}."
        if lacking := sorted({TYPES[name].provider for name in in_use & {*kube.missing_types()}}):
            return ConnectionReport(False, f"{connected} It lacks {' and '.join(lacking)}.")
        if managed:
            missing = list(_missing(kube, rules + rbac.MANAGED_RULES, ""))
        elif project:
            missing = list(_missing(kube, rules, project.namespace))
        else:
            # The version is public, so this is what proves the credentials.
            kube.may("get", "", "pods", "default")
            return ConnectionReport(True, f"{connected} Add a project to have its rights checked.")
    except ClusterError as error:
        refused = "The cluster does not accept the credentials."
        return ConnectionReport(False, refused if error.status == 401 else error.message)

    where = f" in namespace {project.namespace}" if project else ""
    if missing:
        return ConnectionReport(False, f"{connected} Rights missing{where}: {'; '.join(missing)}.")
    return ConnectionReport(True, f"{connected} The portal has every right that it needs{where}.")


def _missing(kube: Kube, rules: list[Obj], namespace: str) -> Iterator[str]:
    for rule in rules:
        for resource in rule["resources"]:
            group = rule["apiGroups"][0]
            if verbs := [v for v in rule["verbs"] if not kube.may(v, group, resource, namespace)]:
                yield f"{', '.join(verbs)} on {resource}"

"""Data, its constraints, and who may see what."""

from gpu.models.audit import AuditEvent
from gpu.models.clusters import Cluster, ClusterStatus, Installation
from gpu.models.grants import Grant
from gpu.models.images import ReadyImage
from gpu.models.products import Product
from gpu.models.projects import Membership, NamespaceStatus, Project
from gpu.models.runs import Run
from gpu.models.secrets import Secret
from gpu.models.tokens import ApiToken
from gpu.models.users import Actor, Door, User
from gpu.models.volumes import Volume
from gpu.models.workloads import Workload, WorkloadEvent

__all__ = [
    "Actor",
    "ApiToken",
    "AuditEvent",
    "Cluster",
    "ClusterStatus",
    "Door",
    "Grant",
    "Installation",
    "Membership",
    "NamespaceStatus",
    "Product",
    "Project",
    "ReadyImage",
    "Run",
    "Secret",
    "User",
    "Volume",
    "Workload",
    "WorkloadEvent",
]

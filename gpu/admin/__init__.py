"""Django admin, the operator's tool. Every write goes through an action."""

from gpu.admin import (
    audit,
    clusters,
    grants,
    images,
    products,
    projects,
    requests,
    tokens,
    users,
    volumes,
    workloads,
)
from gpu.admin.site import site

__all__ = [
    "audit",
    "clusters",
    "grants",
    "images",
    "products",
    "projects",
    "requests",
    "site",
    "tokens",
    "users",
    "volumes",
    "workloads",
]

"""Django admin, the operator's tool. Every write goes through an action."""

from gpu.admin import (
    audit,
    clusters,
    deliveries,
    grants,
    groups,
    images,
    products,
    projects,
    requests,
    tokens,
    users,
    volumes,
    webhooks,
    workloads,
)
from gpu.admin.site import site

__all__ = [
    "audit",
    "clusters",
    "deliveries",
    "grants",
    "groups",
    "images",
    "products",
    "projects",
    "requests",
    "site",
    "tokens",
    "users",
    "volumes",
    "webhooks",
    "workloads",
]

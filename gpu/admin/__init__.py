"""Django admin, the operator's tool. Every write goes through an action."""

from gpu.admin import (
    audit,
    budgets,
    clusters,
    deliveries,
    grants,
    groups,
    images,
    prices,
    products,
    projects,
    requests,
    tokens,
    usage,
    users,
    volumes,
    webhooks,
    workloads,
)
from gpu.admin.site import site

__all__ = [
    "audit",
    "budgets",
    "clusters",
    "deliveries",
    "grants",
    "groups",
    "images",
    "prices",
    "products",
    "projects",
    "requests",
    "site",
    "tokens",
    "usage",
    "users",
    "volumes",
    "webhooks",
    "workloads",
]

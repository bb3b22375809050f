"""Turns a project's rows into the values that the entitlement rules work on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from django.utils import timezone

from gpu.models.products import Product
from gpu.models.projects import Project
from gpu.models.workloads import Workload
from gpu.rules import usage
from gpu.rules.entitlement import Account, Entitlement, Holding


def catalog_of(project: Project) -> list[Product]:
    """Every product on the project's cluster, those that take no new launches included."""
    products = list(Product.objects.filter(cluster=project.cluster_id))
    for product in products:
        product.cluster = project.cluster
    return products


def account_of(project: Project, catalog: Sequence[Product]) -> Account:
    now = timezone.now()
    slugs = {product.pk: product.slug for product in catalog}
    granted: dict[str, int] = {}
    for grant in project.grants.filter(product__in=slugs):
        slug = slugs[grant.product_id]
        granted[slug] = granted.get(slug, 0) + grant.count * (grant.phase_at(now) == "active")
    held = Workload.objects.filter(project=project).holding().order_by()
    return Account(
        mode=project.mode,
        meters={product.slug: product.mechanism.meter(product.offer) for product in catalog},
        granted=granted,
        holdings=[
            Holding(slugs.get(product, ""), units, usage.read(demand))
            for product, units, demand in held.values_list("product", "units", "demand")
        ],
        picture=project.status.picture,
        caps=project.caps,
    )


def entitlements_of(project: Project) -> list[tuple[Product, Entitlement]]:
    """A line for each product on offer, and for a withdrawn one that the project still uses."""
    catalog = catalog_of(project)
    account = account_of(project, catalog)
    queued = Counter(Workload.objects.filter(project=project).queued().values_list("product"))
    lines = (
        (product, replace(account.entitlement(product.slug), queued=queued[product.pk,]))
        for product in catalog
    )
    return [(p, line) for p, line in lines if p.enabled or line.used or line.queued]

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
from gpu.rules.offers import Scheduling
from gpu.rules.quotas import Traits
from gpu.rules.states import Kind


def catalog_of(project: Project) -> list[Product]:
    """Every product on the project's cluster, those that take no new launches included."""
    products = list(Product.objects.filter(cluster=project.cluster_id))
    for product in products:
        product.cluster = project.cluster
    return products


def account_of(project: Project, catalog: Sequence[Product]) -> Account:
    now = timezone.now()
    products = {product.pk: product for product in catalog}
    granted: Counter[str] = Counter()
    borrow: Counter[str] = Counter()
    priority: dict[str, str] = {}
    for grant in project.grants.filter(product__in=products).order_by("pk"):
        slug, active = products[grant.product_id].slug, grant.phase_at(now) == "active"
        granted[slug] += grant.count * active
        borrow[slug] += grant.borrow * active
        priority |= {slug: grant.priority_class} if active and grant.priority_class else {}
    held = Workload.objects.filter(project=project, product__in=products).holding().order_by()
    return Account(
        mode=project.mode,
        meters={product.slug: product.mechanism.meter(product.offer) for product in catalog},
        granted=granted,
        holdings=[
            _holding(products[product], kind, units, demand, Scheduling(**scheduling))
            for product, kind, units, demand, scheduling in held.values_list(
                "product", "kind", "units", "demand", "run__scheduling"
            )
        ],
        picture=project.status.picture,
        caps=project.caps,
        borrow=borrow,
        priority=priority,
    )


def scheduling_of(workload: Workload, project: Project, priority_class: str = "") -> Scheduling:
    """Only a real Job can go through a queueing engine."""
    if workload.kind == Kind.JOB and workload.product.mechanism.native_jobs:
        return Scheduling(project.local_queue, project.volcano_queue, priority_class)
    return Scheduling(priority_class=priority_class)


def holding_of(workload: Workload, scheduling: Scheduling) -> Holding:
    return _holding(workload.product, workload.kind, workload.units, workload.demand, scheduling)


def _holding(
    product: Product, kind: str, units: int, demand: dict[str, str], scheduling: Scheduling
) -> Holding:
    traits = Traits(kind == Kind.JOB and product.mechanism.native_jobs, scheduling.priority_class)
    return Holding(product.slug, units, usage.read(demand), traits, bool(scheduling.local_queue))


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

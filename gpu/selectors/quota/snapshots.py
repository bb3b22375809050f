"""Builds a project's `QuotaSnapshot` from the database, for the entitlement rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from gpu.models.catalog.products import Product, products_on
from gpu.models.projects.projects import Project
from gpu.models.projects.users import User
from gpu.models.quota.caps import MemberCap
from gpu.models.quota.grants import Grant
from gpu.models.usage.budgets import budget_status_of
from gpu.models.usage.prices import Price
from gpu.models.workloads.workloads import Workload
from gpu.rules.catalog.products import Scheduling
from gpu.rules.quota import usage
from gpu.rules.quota.entitlement import Entitlement, QuotaSnapshot, ResourceRequest, over_limit
from gpu.rules.quota.resource_quotas import PodScope
from gpu.rules.states import Kind, State
from gpu.rules.usage.budgets import BudgetStatus
from gpu.selectors.quota.member_hours import spent_hours_of


def catalog_of(project: Project) -> list[Product]:
    return products_on(project.cluster)


def quota_snapshot_of(
    project: Project,
    catalog: Sequence[Product],
    grants: Iterable[Grant] | None = None,
    at: datetime | None = None,
) -> QuotaSnapshot:
    """Return the project's current snapshot. A preview can pass other `grants` or another time."""
    now = at or timezone.now()
    products = {product.pk: product for product in catalog}
    grants = Grant.objects.filter(project=project).order_by("pk") if grants is None else grants
    granted, borrow, priority = _terms_of(grants, catalog, now)
    held_requests, loans = [], []
    for product, scheduling, is_releasing, *size, alike in _held_workloads(project.pk):
        if product in products:
            request = _resource_request(products[product], Scheduling(**scheduling), *size)
            if not request.preemptible:
                held_requests += [request] * alike
            elif not is_releasing:
                # A loan leaves the quota before its pods do, so that no other pod can take it.
                loans += [request] * alike
    caps = MemberCap.objects.filter(project=project).values_list("product__slug", "user", "count")
    return QuotaSnapshot(
        mode=project.mode,
        charges={
            product.slug: product.backend_instance.quota_charge(product.spec) for product in catalog
        },
        granted=granted,
        held_requests=held_requests,
        loans=loans,
        bookings=_active_bookings(project, now),
        namespace=project.status.snapshot,
        caps=project.caps,
        borrow=borrow,
        priority=priority,
        member_caps={(slug, user): count for slug, user, count in caps},
        extra_resources={product.slug: product.extra_resources for product in catalog},
        paused={product.slug: product.paused for product in catalog if product.paused},
        over_budget=_blocked_by_budget(project, catalog),
    )


def with_grants(
    quota: QuotaSnapshot, catalog: Sequence[Product], grants: Iterable[Grant], at: datetime
) -> QuotaSnapshot:
    """Return the snapshot as it would be with other grants, without reading anything again."""
    granted, borrow, priority = _terms_of(grants, catalog, at)
    return replace(quota, granted=granted, borrow=borrow, priority=priority)


def _terms_of(
    grants: Iterable[Grant], catalog: Sequence[Product], at: datetime
) -> tuple[Counter[str], Counter[str], dict[str, str]]:
    """Return the units granted, the units that may be borrowed and the priority class, by slug."""
    slugs = {product.pk: product.slug for product in catalog}
    granted: Counter[str] = Counter()
    borrow: Counter[str] = Counter()
    priority: dict[str, str] = {}
    for grant in (grant for grant in grants if grant.product_id in slugs and grant.has_begun(at)):
        slug, active = slugs[grant.product_id], grant.phase_at(at) == "active"
        granted[slug] += grant.count * active
        borrow[slug] += grant.borrow * active
        priority |= {slug: grant.priority_class} if active and grant.priority_class else {}
    return granted, borrow, priority


def _blocked_by_budget(project: Project, catalog: Sequence[Product]) -> dict[str, BudgetStatus]:
    """A spent budget blocks the products with a GPU and, if it is in money, all with a price."""
    budget = budget_status_of(project)
    if not (budget and budget.is_spent):
        return {}
    prices = Price.objects.list_for(project) if budget.currency else None
    return {
        product.slug: budget
        for product in catalog
        if product.has_gpu or (prices and prices.rate(product.pk, budget.at))
    }


def _active_bookings(project: Project, now: datetime) -> dict[int, tuple[str, int]]:
    if not project.cluster.status.has_calendar:
        return {}
    rows = project.bookings.active_at(now).values_list("pk", "product__slug", "count")
    return {pk: (slug, count) for pk, slug, count in rows}


def _held_workloads(project: int) -> QuerySet[Workload, Any]:
    """Return the workloads that hold quota, with identical ones grouped into a counted row."""
    held = Workload.objects.filter(project=project).holding().order_by()
    held = held.annotate(is_releasing=Q(state=State.RELEASING))
    size = ("kind", "units", "demand", "owner", "spec__preemptible", "spec__booking")
    alike = held.values_list("product", "run__scheduling", "is_releasing", *size)
    return alike.annotate(Count("pk"))


def scheduling_of(workload: Workload, project: Project, priority_class: str = "") -> Scheduling:
    """Return the scheduling options for a workload's next run.

    Only a workload that runs as a native Job can go through Kueue or Volcano.
    """
    replaces = (
        dict(workload.run.successor) if workload.state == State.QUEUED and workload.run else {}
    )
    if replaces.pop("generation", None) != workload.generation:
        replaces = {}
    if workload.kind == Kind.JOB and workload.product.backend_instance.native_jobs:
        queues = project.local_queue, project.volcano_queue
        is_plain_gang = workload.spec.get("workers", 1) > 1 and not any(queues)
        timeout = workload.product.placement_seconds if is_plain_gang else 0
        return Scheduling(*queues, priority_class, replaces, timeout)
    return Scheduling(priority_class=priority_class, replaces=replaces)


def resource_request_of(workload: Workload, scheduling: Scheduling) -> ResourceRequest:
    size = (workload.kind, workload.units, workload.demand, workload.owner_id)
    terms = (workload.definition.preemptible, workload.definition.booking)
    return _resource_request(workload.product, scheduling, *size, *terms)


def _resource_request(
    product: Product,
    scheduling: Scheduling,
    kind: str,
    units: int,
    demand: dict[str, str],
    owner: int,
    preemptible: bool | None,
    booking: int | None,
) -> ResourceRequest:
    scope = PodScope(
        kind == Kind.JOB and product.backend_instance.native_jobs, scheduling.priority_class
    )
    borrows = bool(scheduling.local_queue)
    return ResourceRequest(
        product.slug,
        units,
        usage.read(demand),
        scope,
        borrows,
        owner,
        preemptible=bool(preemptible),
        booking=booking,
    )


def entitlements_of(
    project: Project, member: User | None = None
) -> list[tuple[Product, Entitlement]]:
    """Return the entitlement to each enabled product, and to any disabled one still in use."""
    catalog = catalog_of(project)
    quota = quota_snapshot_of(project, catalog)
    if member and project.private and quota.bookings:
        usable = project.bookings.usable_by(member).filter(pk__in=quota.bookings)
        own_bookings = {pk: quota.bookings[pk] for pk in usable.values_list("pk", flat=True)}
        quota = replace(quota, bookings=own_bookings)
    by_product = project.workloads.in_queue().order_by().values_list("product")
    queued = dict(by_product.annotate(Count("pk")))
    member_id = member.pk if member else None
    spent = spent_hours_of(project, [member.pk]).get(member.pk) if member else None
    lines = []
    for product in catalog:
        line = replace(
            quota.summary(product.slug, member_id),
            queued=queued.get(product.pk, 0),
            spent_hours=spent if product.has_gpu else None,
        )
        lines.append((product, line))
    return [(p, line) for p, line in lines if p.enabled or line.used or line.queued]


def active_workloads_of(project: Project) -> list[Workload]:
    """Return the project's active workloads, in the order in which they were admitted."""
    active = Workload.objects.filter(project=project).active().order_by("run__admitted_at")
    return list(active.select_related("owner", "project", "product", "run").with_stops())


def uncovered_workloads(active: list[Workload], quota: QuotaSnapshot) -> list[Workload]:
    """Return the workloads in `active` that the grants no longer cover."""
    held = [resource_request_of(w, Scheduling(**w.present_run.scheduling)) for w in active]
    return [w for w, is_over in zip(active, over_limit(quota, held), strict=True) if is_over]

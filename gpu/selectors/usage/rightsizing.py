"""The right-sizing report. Its number of queries does not grow with the number of workloads."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from uuid import UUID

from django.db.models import F, OuterRef, QuerySet, Subquery, Value
from django.db.models.fields.json import KT
from django.db.models.functions import Coalesce
from django.utils import timezone

from gpu.models.catalog.clusters import Cluster
from gpu.models.catalog.products import Product
from gpu.models.quota.grants import Grant
from gpu.models.usage.metrics_sources import MetricsSource
from gpu.models.usage.reading_packs import select_readings
from gpu.models.usage.readings import Reading
from gpu.models.workloads.runs import Run
from gpu.models.workloads.workloads import Workload
from gpu.rules.catalog.products import Boundary
from gpu.rules.quota.entitlement import QuotaSnapshot
from gpu.rules.refusals import Problems
from gpu.rules.usage.buckets import HOUR, SIX_HOURS
from gpu.rules.usage.rightsizing import GpuAllocation, RecentUse, SizeNeeded, smaller_sizes
from gpu.rules.workloads.definitions import clean_definition

#: How long a workload stays in the report after it gave its GPUs back.
RECENT = timedelta(days=7)
#: A live run that has not been measured for this long is left out, as its load is unknown.
_STALE = timedelta(minutes=15)

_RECENT_USE = """
SELECT id, workload_id, percent,
    sum(seconds), sum(busy_seconds), sum(memory_seconds), max(busy_seconds)
FROM (
    SELECT id, workload_id, max(units * compute_percent::int) AS percent, sum(seconds) AS seconds,
        sum(busy_seconds) AS busy_seconds, sum(memory_seconds) AS memory_seconds
    FROM readings GROUP BY id, workload_id, start
) AS hours
GROUP BY id, workload_id, percent
"""
_PEAKS = "SELECT id, max(peak_mib), max(peak_worker_mib) FROM readings WHERE NOT of_card GROUP BY 1"


@dataclass(frozen=True)
class Underuse:
    """A row of the report, with only what it takes to find and sort the rows."""

    workload: UUID
    run: UUID
    use: RecentUse
    threshold: int
    wasted_hours: float


@dataclass(frozen=True)
class Suggestion:
    product: Product
    gpus: int
    #: True if the project's limit is large enough, ignoring what the project holds right now.
    granted: bool


class Catalog:
    """One cluster's products. The workloads of a sweep are alike, so each check is made once."""

    def __init__(self, products: Iterable[Product]) -> None:
        self.products = {product.slug: product for product in products}
        self.sizes = [(p.spec, p.max_gpus) for p in self.products.values() if p.has_gpu]
        self._verdicts: dict[tuple[str, str], bool] = {}

    def could_run(self, run: Run, size: GpuAllocation) -> bool:
        slug = size.product_spec.slug
        if (key := (slug, repr((run.spec, run.terms)))) not in self._verdicts:
            self._verdicts[key] = _could_run(run, self.products[slug], size)
        return self._verdicts[key]


@dataclass(frozen=True)
class Advice:
    workload: Workload
    use: RecentUse
    need: SizeNeeded
    threshold: int
    wasted_hours: float
    catalog: Catalog
    quota: QuotaSnapshot

    @cached_property
    def fits(self) -> list[Suggestion]:
        """The products that would fit, the smallest first."""
        return list(_fits(self.workload.present_run, self.need, self.catalog, self.quota))

    @property
    def suggestions(self) -> list[Suggestion]:
        """The smallest fit and, if the project has no grant for it, the smallest granted fit."""
        granted = [fit for fit in self.fits if fit.granted][:1]
        return [*(fit for fit in self.fits[:1] if not fit.granted), *granted]


def find_underuse(runs: QuerySet[Run], clusters: QuerySet[Cluster]) -> list[Underuse]:
    """Return the underused workloads whose last runs are in `runs`, the most wasteful first."""
    now, found = timezone.now(), list[Underuse]()
    for cluster in clusters.select_related("metrics_source"):
        source = getattr(cluster, "metrics_source", None) or MetricsSource()
        found += _underused(runs.filter(project__cluster=cluster), source, now)
    return sorted(found, key=lambda each: (-each.wasted_hours, each.workload))


def advise(shown: Iterable[Underuse]) -> list[Advice]:
    """Return the advice for these rows, except for a workload that has started again since."""
    if not (rows := {row.run: row for row in shown}):
        return []
    # Memory may peak only once, at the start, so take the peak from the whole run.
    runs = Run.objects.filter(pk__in=rows).order_by().values("id")
    peaks = {run: mib for run, *mib in select_readings(_PEAKS, runs, SIX_HOURS)}
    latest = Workload.objects.filter(run__in=rows).in_full().order_by()
    workloads = {w.run_id: w for w in latest}
    clusters = {workload.project.cluster_id for workload in workloads.values()}
    products = Product.objects.filter(cluster__in=clusters).select_related("cluster__status")
    catalogs = {pk: Catalog(p for p in products if p.cluster_id == pk) for pk in clusters}
    quotas = _quota_snapshots(workloads.values(), catalogs, timezone.now())

    report = []
    for run, row in rows.items():
        if workload := workloads.get(run):
            gpu_mib, worker_mib = peaks[run]
            need = SizeNeeded(gpu_mib, worker_mib, percent=100 * row.use.busiest_hour / HOUR)
            choice = catalogs[workload.project.cluster_id], quotas[workload.project_id]
            report.append(Advice(workload, row.use, need, row.threshold, row.wasted_hours, *choice))
    return report


def _underused(runs: QuerySet[Run], source: MetricsSource, now: datetime) -> Iterator[Underuse]:
    days = timedelta(days=source.underuse_days)
    candidates = runs.filter(held_from__lte=Coalesce("held_until", Value(now)) - days)
    before_end = days + timedelta(seconds=HOUR)
    # One busy hour rules a run out, which spares reading the rest of its hours.
    busy = Reading.objects.filter(
        run=OuterRef("pk"),
        width=HOUR,
        of_card=False,
        start__gt=Coalesce(OuterRef("held_until"), Value(now)) - before_end,
        busy_seconds__gte=HOUR * source.underuse_percent / 100,
    )
    quiet = candidates.alias(busy=Subquery(busy.values("start")[:1])).filter(busy__isnull=True)
    # With OR in place of the union, PostgreSQL can choose to scan an index once for each project.
    ids = quiet.order_by().values_list("pk", flat=True)
    live = ids.filter(held_until=None, measured_at__gte=now - _STALE)
    current = live.union(ids.filter(held_until__gte=now - RECENT), all=True)
    # The last run of a workload that has been edited says nothing about its next, and a member of
    # an array cannot be switched to another product.
    switchable = Run.objects.filter(
        pk__in=list(current),
        workload__run=F("pk"),
        workload__spec=F("spec"),
        workload__product__slug=KT("terms__slug"),
        workload__array=None,
    )
    columns = switchable.order_by().values(
        "id",
        "workload_id",
        compute_percent=KT("terms__compute_percent"),
        since=Coalesce("held_until", Value(now)) - before_end,
    )
    rows = select_readings(_RECENT_USE, columns, HOUR, where="start > since AND NOT of_card")
    for run, workload, percent, *sums in rows:
        use = RecentUse(source.underuse_days, *sums)
        if use.stays_under(source.underuse_percent):
            wasted = percent / 100 * (use.seconds - use.busy_seconds) / 3600
            yield Underuse(workload, run, use, source.underuse_percent, wasted)


def _quota_snapshots(
    workloads: Iterable[Workload], catalogs: dict[int, Catalog], now: datetime
) -> dict[int, QuotaSnapshot]:
    """Return each project's quota, by project id, as if the project held nothing."""
    projects = {workload.project_id: workload.project for workload in workloads}
    granted: dict[int, Counter[str]] = defaultdict(Counter)
    for grant in Grant.objects.filter(project__in=projects).select_related("product"):
        if grant.has_begun(now):
            active = grant.phase_at(now) == "active"
            granted[grant.project_id][grant.product.slug] += grant.count * active
    charges = {
        cluster: {s: p.backend_instance.quota_charge(p.spec) for s, p in catalog.products.items()}
        for cluster, catalog in catalogs.items()
    }
    return {
        pk: QuotaSnapshot(p.mode, charges[p.cluster_id], granted[pk], namespace=p.status.snapshot)
        for pk, p in projects.items()
    }


def _fits(
    run: Run, need: SizeNeeded, catalog: Catalog, quota: QuotaSnapshot
) -> Iterator[Suggestion]:
    definition = run.definition
    now = GpuAllocation(run.product_spec, definition.gpus)
    for size in smaller_sizes(now, need, catalog.sizes):
        if catalog.could_run(run, size):
            slug = size.product_spec.slug
            granted = quota.entitlement(slug).limit >= size.gpus * definition.workers
            yield Suggestion(catalog.products[slug], size.gpus, granted)


def _could_run(run: Run, product: Product, size: GpuAllocation) -> bool:
    backend, problems = product.backend_instance, Problems()
    definition = run.definition
    if (
        product.problem
        or definition.kind not in product.kinds
        or backend.vendor(size.product_spec) != run.backend_instance.vendor(run.product_spec)
        # Without memory isolation, a neighbour could take the memory that the workload needs.
        or product.isolation.memory is Boundary.NONE
        or (definition.workers > 1 and not backend.native_jobs)
    ):
        return False
    backend.check_definition(clean_definition(run.spec, size.product_spec, problems), problems)
    return not problems and not backend.warnings(size.product_spec, definition)

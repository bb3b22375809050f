"""Builds the `ClusterPlan` that the generated cluster configuration and the doctor both use."""

from collections import Counter, defaultdict

from django.utils import timezone

from gpu.clusterconfig.plans import ClusterPlan, ProductRequirements, ProjectPlan
from gpu.models.catalog.clusters import Cluster
from gpu.models.quota.grants import Grant
from gpu.rules.states import QuotaMode

_PROJECT_COLUMNS = (
    *("slug", "namespace", "cluster", "private", "local_queue", "volcano_queue"),
    *("quota_mode", "cpu_cap", "memory_cap"),
)


def plan_of(cluster: Cluster) -> ClusterPlan:
    granted: dict[int, Counter[str]] = defaultdict(Counter)
    borrow: dict[int, Counter[str]] = defaultdict(Counter)
    classes: dict[int, set[str]] = defaultdict(set)
    grants = Grant.objects.active_at(timezone.now()).filter(product__cluster=cluster)
    columns = ("project", "product__slug", "count", "borrow", "priority_class")
    for project_id, product, count, lent, priority_class in grants.values_list(*columns):
        granted[project_id][product] += count
        borrow[project_id][product] += lent
        classes[project_id].add(priority_class)
    projects = [
        ProjectPlan(
            slug=project.slug,
            namespace=project.namespace,
            mode=project.mode,
            local_queue=project.local_queue,
            volcano_queue=project.volcano_queue,
            caps=project.caps,
            granted=granted[project.pk],
            borrow=borrow[project.pk],
            priority_classes=frozenset(classes[project.pk] - {""}),
            is_private=project.private,
        )
        for project in cluster.projects.order_by("pk").only(*_PROJECT_COLUMNS)
    ]
    needs = [
        ProductRequirements(product.spec, product.enabled) for product in cluster.products.all()
    ]
    mode = QuotaMode(cluster.quota_mode)
    ranges = cluster.allowed_private_ranges
    return ClusterPlan(cluster.slug, mode, needs, projects, cluster.status.version, ranges)

"""What the watcher needs to know of a cluster's settings, products and projects."""

from collections.abc import Callable, Sequence
from functools import partial

from django.db import connection

from gpu.models import Cluster, Product
from gpu.models.catalog.products import products_on
from gpu.rules.kube.objects import Obj

_DIGEST = """
    SELECT md5(concat(
        gpu_cluster,
        (SELECT array_agg(p ORDER BY id) FROM gpu_product p WHERE cluster_id = gpu_cluster.id),
        (
            SELECT array_agg((namespace, local_queue, volcano_queue) ORDER BY id)
            FROM gpu_project WHERE cluster_id = gpu_cluster.id
        )
    ))
    FROM gpu_cluster WHERE id = %s
"""


def digest_of(cluster_id: int) -> str | None:
    """Return a hash of all that a `Configuration` is read from, or None if the cluster is gone."""
    with connection.cursor() as cursor:
        cursor.execute(_DIGEST, [cluster_id])
        return next((str(digest) for (digest,) in cursor.fetchall()), None)


class CachedCatalog:
    """Products, with derived values cached so that they are not rebuilt for each namespace."""

    def __init__(self, products: Sequence[Product] = ()) -> None:
        self.products = products
        self.by_id = {product.pk: product for product in products}
        self.product_specs = {product.slug: product.spec for product in products}
        #: How many units of each product an object holds.
        self.unit_counters: dict[str, Callable[[Obj], int]] = {
            p.slug: partial(p.backend_instance.units_in, self.product_specs[p.slug])
            for p in products
        }


class Configuration:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.namespaces = set(cluster.projects.values_list("namespace", flat=True))
        self.catalog = CachedCatalog(products_on(cluster))
        #: The optional types that have to be watched.
        self.types = cluster.types_in_use() - {"QueueView"}

    @property
    def state_inputs(self) -> object:
        """The settings that, when they change, call for every namespace to be observed again."""
        return self.cluster.route_settings, self.cluster.direct_pods, self.catalog.product_specs

from django.db import transaction

from gpu.actions import records
from gpu.actions.clusters import catalog_changed
from gpu.actions.permissions import require_operator
from gpu.models import Actor, Cluster, Product
from gpu.rules.refusals import Problems
from gpu.rules.states import HOLDING, State

#: What a workload was promised, and what it is metered by.
_SHAPE = ["backend", "settings", "memory_mib", "compute_percent"]


@transaction.atomic
def save_product(*, actor: Actor, product: Product) -> Product:
    require_operator(actor)
    cluster = Cluster.objects.select_for_update(no_key=True).get(pk=product.cluster_id)
    records.refuse_changes(product, ["slug", "cluster"], "This cannot change.")
    records.validate(product)
    _check_settings(product)
    if product.pk and product.workloads.filter(state__in=[*HOLDING, State.QUEUED]).exists():
        why = "Workloads are using this product. Turn it off and add a new one instead."
        records.refuse_changes(product, _SHAPE, why)
    records.save(actor, product)
    catalog_changed(cluster)
    return product


@transaction.atomic
def delete_product(*, actor: Actor, product: Product) -> None:
    require_operator(actor)
    records.delete(actor, product)
    catalog_changed(product.cluster)


def _check_settings(product: Product) -> None:
    problems = Problems()
    product.mechanism.check_offer(product.offer, problems)
    problems.refuse()
    own = product.mechanism.exclusive_names(product.offer).items()
    for other in product.cluster.products.exclude(pk=product.pk):
        for setting, value in own & other.mechanism.exclusive_names(other.offer).items():
            problems[setting] = f"{other} uses {value}, and each product needs its own."
    problems.refuse()

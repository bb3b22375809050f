"""What a cluster needs for the portal, generated from the catalog. Pure."""

from collections.abc import Sequence

from gpu.backends import BACKENDS
from gpu.clusterconfig.policy import slice_policies
from gpu.rules.objects import Obj
from gpu.rules.offers import Offer


def catalog_objects(offers: Sequence[Offer]) -> list[Obj]:
    """Each product's own objects, and the policy that holds shared slices to their contract."""
    own = [obj for offer in offers for obj in BACKENDS[offer.backend].cluster_objects(offer)]
    terms = [BACKENDS[offer.backend].slice_terms(offer) for offer in offers]
    return own + slice_policies([slice_terms for slice_terms in terms if slice_terms])

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpu.actions.permissions import require_operator
from gpu.actions.products import discover_products
from gpu.api.base import PAGING, SLUG, Resource, one_page
from gpu.api.products import Proposal
from gpu.models import Cluster


class ClusterSerializer(serializers.ModelSerializer[Cluster]):
    stale = serializers.BooleanField(source="status.is_stale")
    error = serializers.CharField(source="status.error", allow_blank=True)

    class Meta:
        model = Cluster
        fields = ["slug", "name", "quota_mode", "stale", "error"]


class Clusters(mixins.ListModelMixin, Resource[Cluster]):
    """For operators."""

    queryset = Cluster.objects.none()
    serializer_class = ClusterSerializer
    lookup_field, lookup_value_regex = "slug", SLUG

    def visible(self) -> QuerySet[Cluster]:
        require_operator(self.actor)
        return Cluster.objects.select_related("status")

    @extend_schema(responses=Proposal(many=True))
    @action(detail=True, parameters=PAGING)
    def proposals(self, request: Request, slug: str) -> Response:
        """Products that its hardware could carry. Add `cluster` to one, and post it to confirm."""
        offers = discover_products(actor=self.actor, cluster=self.get_object())
        return one_page(Proposal(offers, many=True).data)

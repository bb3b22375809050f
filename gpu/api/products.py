from typing import Any

import django_filters
from django.db.models import QuerySet
from rest_framework import mixins, serializers

from gpu.api.base import SLUG, Resource
from gpu.models import Product
from gpu.models.fields import choices
from gpu.rules.offers import Boundary

BOUNDARIES = choices(Boundary)


class IsolationSerializer(serializers.Serializer[Any]):
    memory = serializers.ChoiceField(BOUNDARIES)
    compute = serializers.ChoiceField(BOUNDARIES)


class ProductSerializer(serializers.ModelSerializer[Product]):
    cluster = serializers.CharField(source="cluster.slug")
    kinds = serializers.ListField(source="mechanism.kinds", child=serializers.CharField())
    isolation = IsolationSerializer()
    available = serializers.IntegerField(
        allow_null=True, help_text="Units free on the cluster now. Null if that is unknown."
    )

    class Meta:
        model = Product
        fields = [
            *("slug", "name", "cluster", "backend", "kinds", "enabled", "good_for", "notes"),
            *("gpu_model", "memory_mib", "compute_percent", "isolation", "available", "quota_key"),
            *("default_cpu", "max_cpu", "default_memory", "max_memory"),
        ]


class ProductFilter(django_filters.FilterSet):  # type: ignore[misc]
    cluster = django_filters.CharFilter("cluster__slug")


class Products(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource[Product]):
    """The catalog."""

    queryset = Product.objects.none()
    serializer_class = ProductSerializer
    filterset_class = ProductFilter
    lookup_field, lookup_value_regex = "slug", SLUG

    def visible(self) -> QuerySet[Product]:
        return Product.objects.visible_to(self.actor).select_related("cluster__status")

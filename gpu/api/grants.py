import django_filters
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpu.actions.grants import grant_gpus, revoke_grant
from gpu.actions.permissions import require_operator
from gpu.api.base import NUMBER, Resource, assign
from gpu.api.fields import Input, Moment, named, project_named
from gpu.models import Grant, Product


class GrantSerializer(serializers.ModelSerializer[Grant]):
    project = serializers.CharField(source="project.slug")
    product = serializers.CharField(source="product.slug")
    phase = serializers.CharField(help_text="`scheduled`, `active`, `ended` or `revoked`.")

    class Meta:
        model = Grant
        fields = [
            *("id", "project", "product", "count", "borrow", "priority_class", "phase", "note"),
            *("starts_at", "ends_at", "revoked_at", "created_at"),
        ]


class GrantChange(Input):
    count = serializers.IntegerField()
    borrow = serializers.IntegerField(required=False)
    priority_class = serializers.CharField(required=False, allow_blank=True)
    starts_at = Moment(required=False, allow_null=True)
    ends_at = Moment(required=False, allow_null=True)
    note = serializers.CharField(required=False, allow_blank=True)


class NewGrant(GrantChange):
    project = serializers.CharField()
    product = serializers.CharField()


class GrantFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = django_filters.CharFilter("project__slug")
    product = django_filters.CharFilter("product__slug")


class Grants(mixins.ListModelMixin, mixins.RetrieveModelMixin, Resource[Grant]):
    """Units of a product that a project may hold. Members read them, and operators write."""

    queryset = Grant.objects.none()
    serializer_class = GrantSerializer
    filterset_class = GrantFilter
    lookup_value_regex = NUMBER
    ordering = "-id"

    def visible(self) -> QuerySet[Grant]:
        return Grant.objects.visible_to(self.actor).select_related("project", "product")

    @extend_schema(request=NewGrant, responses={201: GrantSerializer})
    def create(self, request: Request) -> Response:
        require_operator(self.actor)
        body = self.parse(NewGrant)
        body["project"] = project_named(body["project"], self.actor)
        body["product"] = named(Product.objects.all(), "product", slug=body["product"])
        return self.show(grant_gpus(actor=self.actor, grant=Grant(**body)), 201)

    @extend_schema(request=GrantChange)
    def partial_update(self, request: Request, pk: str) -> Response:
        grant = assign(self.get_object(), self.parse(GrantChange, partial=True))
        return self.show(grant_gpus(actor=self.actor, grant=grant))

    @extend_schema(request=None)
    @action(["post"], detail=True)
    def revoke(self, request: Request, pk: str) -> Response:
        """End the grant now. Workloads that are running go on."""
        grant = self.get_object()
        self.parse(Input)
        return self.show(revoke_grant(actor=self.actor, grant=grant))

from django.db.models import QuerySet
from rest_framework import mixins, serializers

from gpu.api.base import Resource
from gpu.models import Product, ReadyImage


class ReadyImageSerializer(serializers.ModelSerializer[ReadyImage]):
    products: serializers.SlugRelatedField[Product] = serializers.SlugRelatedField(
        "slug", many=True, read_only=True, help_text="Empty means that it suits every product."
    )

    class Meta:
        model = ReadyImage
        fields = ["name", "image", "kind", "command", "port", "health_path", "products"]


class ReadyImages(mixins.ListModelMixin, Resource[ReadyImage]):
    """Images that the operator offers in the launch form."""

    queryset = ReadyImage.objects.none()
    serializer_class = ReadyImageSerializer

    def visible(self) -> QuerySet[ReadyImage]:
        return ReadyImage.objects.prefetch_related("products")

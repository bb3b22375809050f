from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gpu.actions.secrets import delete_secret, save_secret
from gpu.api.base import SLUG, Resource, assign
from gpu.api.fields import Input, Text, project_named
from gpu.models import Secret


class SecretSerializer(serializers.ModelSerializer[Secret]):
    owner = serializers.CharField(source="owner.username")

    class Meta:
        model = Secret
        fields = ["name", "owner", "registry", "username", "updated_at"]


class SecretChange(Input):
    value = Text(help_text="It cannot be read back. For a login, the password or token.")
    username = serializers.CharField(required=False, allow_blank=True)


class NewSecret(SecretChange):
    name = serializers.CharField()
    registry = serializers.CharField(
        required=False, allow_blank=True, help_text="Makes it the project's login for this host."
    )


@extend_schema(parameters=[OpenApiParameter("slug", str, "path")])
class Secrets(mixins.ListModelMixin, Resource[Secret]):
    """Write-only values and registry logins. Any member can read one from inside a container."""

    queryset = Secret.objects.none()
    serializer_class = SecretSerializer
    lookup_field, lookup_value_regex = "name", SLUG
    ordering = "name"

    def visible(self) -> QuerySet[Secret]:
        return project_named(self.kwargs["slug"], self.actor).secrets.select_related("owner")

    @extend_schema(request=NewSecret, responses={201: SecretSerializer})
    def create(self, request: Request, slug: str) -> Response:
        project, body = project_named(slug, self.actor), self.parse(NewSecret)
        value = body.pop("value")
        secret = Secret(project=project, **body)
        return self.show(save_secret(actor=self.actor, secret=secret, value=value), 201)

    @extend_schema(request=SecretChange)
    def update(self, request: Request, slug: str, name: str) -> Response:
        """Replace the value. A workload gets the new one at its next start."""
        secret, body = self.get_object(), self.parse(SecretChange)
        value = body.pop("value")
        return self.show(save_secret(actor=self.actor, secret=assign(secret, body), value=value))

    def destroy(self, request: Request, slug: str, name: str) -> Response:
        delete_secret(actor=self.actor, secret=self.get_object())
        return Response(status=204)

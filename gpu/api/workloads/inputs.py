"""Serializers for the request bodies of the workload routes."""

import re
from functools import cache
from typing import Any

from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.request import Request

from gpu.api.common.fields import CommandField, Input, Moment, Text, product_named, project_named
from gpu.models import Actor
from gpu.models.sql import one_or_none
from gpu.rules.refusals import Invalid
from gpu.rules.storage.mounts import MAX_MOUNTS
from gpu.rules.text.names import MAX_NAME
from gpu.rules.workloads.definitions import LAUNCH_FIELDS, WHOLE_NUMBER
from gpu.rules.workloads.launch_fields import FieldType
from gpu.rules.workloads.product_choice import has_choice
from gpu.selectors.workloads.candidates import require_products
from gpu.selectors.workloads.specs import LaunchRequest

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key",
    location="header",
    description="A repeat with the same key and body returns what the first request launched.",
)


class MountSerializer(Input):
    name = serializers.CharField(help_text="One of the project's volumes.")
    path = serializers.CharField(required=False, help_text="`/mnt/NAME` by default.")
    read_only = serializers.BooleanField(required=False)  # type: ignore[assignment]


class SourceSerializer(Input):
    url = serializers.CharField(help_text="A git address, or a path on a volume.")
    ref = serializers.CharField(
        required=False, allow_blank=True, help_text="A branch, tag or commit."
    )
    secret = serializers.CharField(
        required=False, allow_blank=True, help_text="A project secret: a token, or `user:password`."
    )


def _serializer_field(name: str, help_text: str = "") -> serializers.Field[Any, Any, Any, Any]:
    """The serializer field for the launch field of this name."""
    declared = LAUNCH_FIELDS[name]
    options: dict[str, Any] = {
        "required": declared.required,
        "allow_null": declared.default is None,
        "help_text": help_text or declared.api_help,
    }
    match declared.type:
        case FieldType.TEXT | FieldType.UPLOAD:
            return serializers.CharField(allow_blank=True, **options)
        case FieldType.QUANTITY:
            return serializers.CharField(**options)
        case FieldType.INTEGER | FieldType.DURATION:
            return serializers.IntegerField(error_messages={"invalid": WHOLE_NUMBER}, **options)
        case FieldType.BOOLEAN:
            return serializers.BooleanField(**options)
        case FieldType.WORDS | FieldType.SSH_KEYS:
            return serializers.ListField(child=Text(), **options)
        case FieldType.PREREQUISITES | FieldType.PRODUCTS:
            return serializers.ListField(child=serializers.CharField(), **options)
        case FieldType.VARIABLES:
            return serializers.DictField(child=Text(), **options)
        case FieldType.COMMAND:
            return CommandField(**options)
        case FieldType.SOURCE:
            return SourceSerializer(**options)
        case FieldType.VOLUMES:
            return serializers.ListField(child=MountSerializer(), max_length=MAX_MOUNTS, **options)


class DefinitionFields(Input):
    """Only the types are checked here. The rules check the values, for the form as well."""

    kind = serializers.CharField(
        required=False, help_text="`service` (the default), `notebook`, `job` or `vm`."
    )

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {name: _serializer_field(name) for name in LAUNCH_FIELDS}


class WorkloadChange(DefinitionFields):
    product = serializers.CharField(
        required=False, help_text="A launch needs this, `products` or `min_gpu_memory`."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "product" in attrs and has_choice(attrs):
            raise Invalid({"product": "Give only one of product, products and min_gpu_memory."})
        return attrs


class Start(Input):
    queue = serializers.BooleanField(
        default=False, help_text="Wait for the project's entitlement instead of being refused."
    )


class Extension(Input):
    expires_at = Moment()


class Again(Start):
    name = serializers.CharField(required=False, help_text="Made up from the old one by default.")
    env = _serializer_field("env", "Needed for another's workload that has variables.")
    after = _serializer_field("after", "Needed if something in its `after` did not succeed.")
    after_any = _serializer_field("after_any")
    ssh_keys = _serializer_field("ssh_keys", "Needed for another's `vm`.")
    command = _serializer_field(
        "command", "Needed for another's notebook whose command you may not read."
    )


class Launch(WorkloadChange, Start):
    project = serializers.CharField()
    name = serializers.CharField(
        required=False,
        allow_blank=True,
        help_text=f"Up to {MAX_NAME} lower-case letters, digits and dashes.",
    )
    generate_name = serializers.CharField(
        required=False,
        help_text="In place of `name`: a prefix, to which five characters are added.",
    )

    def get_fields(self) -> dict[str, Any]:
        fields, given = super().get_fields(), getattr(self, "initial_data", None)
        # This reports a missing product together with the other fields' errors.
        fields["product"].required = isinstance(given, dict) and not has_choice(given)
        return fields


def parse_launch(body: dict[str, Any]) -> dict[str, Any]:
    """Validate a `Launch`, without building its fields again for each request."""
    return dict(_launch_serializer(needs_product=not has_choice(body)).run_validation(body))


@cache
def _launch_serializer(*, needs_product: bool) -> Launch:
    serializer = Launch()
    serializer.fields["product"].required = needs_product
    return serializer


def launch_request_of(body: dict[str, Any], actor: Actor) -> LaunchRequest:
    """Turn a parsed `Launch` into a request. What is left of `body` becomes its spec."""
    project = project_named(body.pop("project"), actor)
    if has_choice(body):
        product = require_products(project, body)[0]
    else:
        slug = body.pop("product")
        # One of another cluster is looked up only to be refused by its name.
        own = one_or_none(project.cluster.products.filter(slug=slug))
        product = own or product_named(slug, actor)
    return LaunchRequest(
        project=project,
        product=product,
        name=body.pop("name", ""),
        generate_name=body.pop("generate_name", ""),
        queue=body.pop("queue"),
        raw_spec=body,
    )


def idempotency_key_of(request: Request) -> str:
    key = request.headers.get("Idempotency-Key", "")
    if not re.fullmatch("[ -~]{0,200}", key):
        raise Invalid({"Idempotency-Key": "A key is up to 200 printable ASCII characters."})
    return key

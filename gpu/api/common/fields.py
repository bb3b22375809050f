"""Strict serializers and fields. Unknown or ambiguous input is refused, never ignored."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import Any, TypeVar

from django.db import models
from django.db.models import Model, QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from gpu.api.common.problems import NoSuchDepartment, NoSuchProject
from gpu.models import Actor, Department, Product, Project
from gpu.models.projects.projects import visible_project
from gpu.models.sql import one_or_none

M = TypeVar("M", bound=Model)


def unknown(given: Mapping[str, Any], known: list[str], what: str) -> dict[str, list[str]]:
    """Return an error for each name in `given` that is not `known`, with the closest match."""
    errors = {}
    for name in [name for name in given if name not in known][:20]:
        guess = "".join(f" Did you mean “{n}”?" for n in get_close_matches(name[:50], known, 1))
        errors[name[:50]] = [f"There is no such {what}.{guess}"]
    return errors


class Input(serializers.Serializer[Any]):
    """A request body."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (errors := unknown(data, list(self.fields), "field")):
            raise serializers.ValidationError(errors)
        return super().to_internal_value(data)


class Text(serializers.CharField):
    """A string, exactly as sent. A number is refused: `1.10` would not arrive as typed."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(trim_whitespace=False, allow_blank=True, **kwargs)
        # `gpu.rules` refuses the characters that a process cannot be given, with its own message.
        self.validators = []

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            raise serializers.ValidationError("Give a string, in quotes.")
        return data


@extend_schema_field(
    {"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
)
class CommandField(serializers.Field[Any, Any, Any, Any]):
    def to_internal_value(self, data: Any) -> Any:
        if not all(isinstance(word, str) for word in (data if isinstance(data, list) else [data])):
            raise serializers.ValidationError("Give a shell command, or a list of strings.")
        return data

    def to_representation(self, value: Any) -> Any:
        return value


class Moment(serializers.DateTimeField):
    def enforce_timezone(self, value: datetime) -> datetime:
        if timezone.is_naive(value):
            raise serializers.ValidationError("Give a time with an offset: 2027-01-31T17:00:00Z.")
        return super().enforce_timezone(value)


class Seconds(serializers.IntegerField):
    """A number of seconds in the API, and a `timedelta` in the model."""

    def to_internal_value(self, data: Any) -> Any:
        seconds = super().to_internal_value(data)
        if not 0 <= seconds < 2**31:
            raise serializers.ValidationError("Give a number of seconds, from 0 up.")
        return timedelta(seconds=seconds)

    def to_representation(self, value: Any) -> int:
        return int(value.total_seconds())


class ModelInput(Input, serializers.ModelSerializer[M]):
    # A field's type, its choices and whether it may be left out come from the model. Limits and
    # uniqueness do not: the action checks them with `full_clean`, so that the API and the admin
    # give the same messages. (A docstring here would be shown in the OpenAPI schema.)
    _LIMITS = ("validators", "max_length", "min_value", "max_value")

    serializer_field_mapping = {
        **serializers.ModelSerializer.serializer_field_mapping,
        models.DateTimeField: Moment,
        models.DurationField: Seconds,
        models.EmailField: serializers.CharField,
    }

    def build_standard_field(self, field_name: str, model_field: Any) -> tuple[Any, dict[str, Any]]:
        field_class, options = super().build_standard_field(field_name, model_field)
        return field_class, {name: options[name] for name in options if name not in self._LIMITS}

    def get_validators(self) -> list[Any]:
        return []

    def get_uniqueness_extra_kwargs(self, field_names: Any, declared: Any, extra: Any) -> Any:
        """Stop DRF from requiring the fields that are unique together, or defaulting them."""
        return extra, {}


def named(choices: QuerySet[M], field: str, **lookup: str) -> M:
    return required(choices.filter(**lookup).first(), field)


def required(found: M | None, field: str) -> M:
    if found is None:
        raise serializers.ValidationError({field: [f"There is no such {field}."]})
    return found


def project_named(slug: str, actor: Actor) -> Project:
    if (project := visible_project(actor, slug)) is None:
        raise NoSuchProject
    return project


def known_project_named(slug: str, actor: Actor) -> Project:
    """Like `project_named`, but it also finds the projects of the actor's departments."""
    if (project := Project.objects.known_to(actor).with_status().filter(slug=slug).first()) is None:
        raise NoSuchProject
    return project


def department_named(slug: str, actor: Actor) -> Department:
    if (department := Department.objects.visible_to(actor).filter(slug=slug).first()) is None:
        raise NoSuchDepartment
    return department


def product_named(slug: str, actor: Actor) -> Product:
    catalog = Product.objects.visible_to(actor).select_related("cluster__status")
    return required(one_or_none(catalog.filter(slug=slug)), "product")

"""Helpers that connect the pure rules to Django's fields and validation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.forms import Textarea

from gpu.rules.refusals import BadValue, Problems
from gpu.rules.text import names

#: For a foreign key in a table of sums. The rows that were summed already protect its target.
UNCHECKED: dict[str, Any] = {
    "on_delete": models.DO_NOTHING,
    "related_name": "+",
    "db_constraint": False,
    "db_index": False,
}


class WriteOnly(Textarea):
    """A widget for a secret. It never renders its value, not even on a form with errors."""

    def __init__(self, attrs: dict[str, object]) -> None:
        super().__init__({"autocomplete": "off", "spellcheck": "false", **attrs})

    def format_value(self, value: object) -> None:
        return None


def pause_field(what: str) -> "models.CharField[str, str]":
    return models.CharField(
        max_length=300,
        blank=True,
        help_text=f"Tenants see this. While it is filled in, nothing starts on the {what}: "
        "launches are refused or wait in the queue. Running workloads go on.",
    )


def choices(enum: type[StrEnum]) -> list[tuple[str, str]]:
    return [(member.value, member.value.replace("_", " ").capitalize()) for member in enum]


def values(members: tuple[StrEnum, ...]) -> list[str]:
    """Plain strings, so that a migration does not import the rules."""
    return [member.value for member in members]


def validate_slug(slug: str) -> None:
    try:
        names.check_name(slug, 40)
    except BadValue as error:
        raise ValidationError(str(error)) from None


def validate_object_name(name: str) -> None:
    if not names.SUBDOMAIN.fullmatch(name):
        raise ValidationError("Use lower-case letters, digits, dashes and dots.")


@contextmanager
def checking() -> Iterator[Problems]:
    """Collect problems by field in a model's `clean`, and raise them as Django expects."""
    problems = Problems()
    yield problems
    if problems:
        raise ValidationError(dict(problems))


def normalise_sizes(row: object, problems: Problems, **readers: Callable[[str], str]) -> None:
    """Normalise each named field to a Kubernetes quantity. Empty fields are skipped."""
    for field, read in readers.items():
        with problems.on(field):
            setattr(row, field, getattr(row, field) and read(getattr(row, field)))

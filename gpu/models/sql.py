from collections.abc import Iterable
from typing import Any, TypeVar

from django.db.models import Model, QuerySet

M = TypeVar("M", bound=Model)


def sql_of(rows: QuerySet[Any, Any]) -> tuple[str, tuple[Any, ...]]:
    """The SQL and parameters of a queryset, to put inside a raw query.

    Django has no documented way to get them. Raises `EmptyResultSet` if no row could match.
    """
    return rows.query.sql_with_params()


def one_or_none(rows: QuerySet[M]) -> M | None:
    """Return the row of a queryset that has at most one.

    `first()` would sort it, and Django takes a millisecond to add an ordering to a wide query.
    """
    return next(iter(rows.order_by()), None)


def array_literals(rows: Iterable[tuple[object, ...]]) -> list[str]:
    """Format each column as a PostgreSQL array, which is much faster than psycopg's own adapter.

    The values must be numbers, ids or times, which need no quoting.
    """
    return [
        "{" + ",".join("NULL" if value is None else str(value) for value in column) + "}"
        for column in zip(*rows, strict=True)
    ]

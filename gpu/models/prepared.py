"""Queries whose SQL is built once, for the paths that every launch, poll and sweep takes.

Django takes several times longer to build such a query than PostgreSQL takes to answer it.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, Generic, ParamSpec, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Expression, QuerySet, Value
from django.db.transaction import TransactionManagementError

P = ParamSpec("P")
Row = TypeVar("Row")


class prepared(Generic[P, Row]):  # noqa: N801 (it is used as a decorator)
    """Turn a function that makes a queryset into one that returns its rows.

    The function runs only once, with a placeholder for each argument, so it must take all that can
    vary, the time included, as a plain value. None, True and False are passed as they are, and may
    choose the shape of the query.
    """

    def __init__(self, build: Callable[P, QuerySet[Any, Row]]) -> None:
        self._build: Callable[..., QuerySet[Any, Row]] = build
        self._statements: dict[tuple[object, ...], _Statement] = {}

    def __call__(self, *values: P.args, **named: P.kwargs) -> list[Row]:
        assert not named, "Pass the values by position."
        shape = tuple(value if _is_switch(value) else type(value) for value in values)
        if shape not in self._statements:
            slots = (v if _is_switch(v) else _Slot(place, v) for place, v in enumerate(values))
            self._statements[shape] = _Statement(self._build(*slots))
        return self._statements[shape].rows(values)

    def first(self, *values: P.args, **named: P.kwargs) -> Row | None:
        return next(iter(self(*values, **named)), None)


def _is_switch(value: object) -> bool:
    return value is None or isinstance(value, bool)


class _Slot(Expression):
    def __init__(self, place: int, example: object) -> None:
        super().__init__(Value(example).output_field)
        self.place = place

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, list[Any]]:
        return "%s", [self]


class _Statement:
    """Django still runs the SQL and makes the rows, with a compiler whose work has been done."""

    def __init__(self, queryset: QuerySet[Any, Any]) -> None:
        self._queryset = queryset
        self._compiler = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        self._sql, self._parameters = self._compiler.as_sql()

    def rows(self, values: tuple[object, ...]) -> list[Any]:
        connection = connections[DEFAULT_DB_ALIAS]
        if self._queryset.query.select_for_update and connection.get_autocommit():
            raise TransactionManagementError("A row lock needs a transaction.")
        parameters = [values[p.place] if isinstance(p, _Slot) else p for p in self._parameters]
        compiler: Any = copy(self._compiler)
        compiler.connection = connection
        compiler.as_sql = lambda: (self._sql, parameters)
        queryset: Any = self._queryset.all()
        queryset.query.get_compiler = lambda *_, **__: compiler
        return list(queryset)

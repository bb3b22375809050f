"""Queries that are built and planned once, for the paths that every launch, poll and sweep takes.

Building such a query in Django, and planning it in PostgreSQL, each take longer than answering it.
"""

import re
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Generic, ParamSpec, TypeVar

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.models import Expression, QuerySet, Value
from django.db.transaction import TransactionManagementError
from psycopg import Cursor

P = ParamSpec("P")
Row = TypeVar("Row")

_MARK = "<slot {}>"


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
        return _MARK.format(self.place), []


class _Statement:
    """Django still makes the rows, with a compiler whose other work has been done."""

    def __init__(self, queryset: QuerySet[Any, Any]) -> None:
        self._queryset = queryset
        compiler: Any = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        # Constants go into the text, or PostgreSQL's one plan could not use a partial index.
        text = compiler.connection.ops.compose_sql(*compiler.as_sql()).replace("%", "%%")
        self._sql = re.sub(_MARK.format(r"(\d+)"), r"%(\1)s", text)
        converters = compiler.get_converters([column for column, *_ in compiler.select])
        compiler.get_converters = lambda _: converters
        self._compiler = compiler

    def rows(self, values: tuple[object, ...]) -> list[Any]:
        if self._queryset.query.select_for_update and connection.get_autocommit():
            raise TransactionManagementError("A row lock needs a transaction.")
        found = fetch(self._sql, {str(place): value for place, value in enumerate(values)})
        compiler = copy(self._compiler)
        compiler.execute_sql = lambda *_, **__: [found]
        queryset: Any = self._queryset.all()
        queryset.query.get_compiler = lambda *_, **__: compiler
        return list(queryset)


class _PreparingCursor(Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **_: Any) -> Any:
        return super().execute(query, params, prepare=True)


def fetch(sql: str, values: Mapping[str, object] | None = None) -> list[tuple[Any, ...]]:
    """PostgreSQL parses and plans the statement once for each connection."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    database.ensure_connection()
    # Django's own cursors write the values into the text, and cannot prepare.
    with database.wrap_database_errors:
        bound = _PreparingCursor(database.connection)
    with database._prepare_cursor(bound) as cursor:
        cursor.execute(sql, values)
        return list(cursor.fetchall())

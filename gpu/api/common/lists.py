from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from django.db import DataError
from rest_framework.exceptions import NotFound
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from gpu.rules.refusals import Invalid

T = TypeVar("T")

_BAD_CURSOR = {"cursor": "Follow the “next” link of the page before."}


class CursorPaging(CursorPagination):
    """A view's `ordering` is the order of its list."""

    page_size = 50
    page_size_query_param = "page_size"
    max_page_size = 200
    #: A cursor counts its way through rows that have the same value in the first field. Past this
    #: many, it would repeat a page. Each member of a large class can have a secret of one name.
    offset_cutoff = 100_000

    def get_ordering(self, request: Request, queryset: Any, view: Any) -> tuple[str, ...]:
        # Without the key, two pages' queries could put equal rows in different orders.
        return (*view.ordering.split(","), "pk")

    def get_page_size(self, request: Request) -> int:
        size = request.query_params.get("page_size", str(self.page_size))
        if not (size.isdecimal() and len(size) < 4 and 1 <= int(size) <= self.max_page_size):
            raise Invalid({"page_size": f"A page holds from 1 to {self.max_page_size} items."})
        return int(size)

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> Any:
        try:
            return super().paginate_queryset(queryset, request, view)
        except (NotFound, ValidationError, ValueError, DataError):
            raise Invalid(_BAD_CURSOR) from None


def page_of(
    request: Request,
    rows: Sequence[T],
    schema: type[Serializer[Any]],
    key: Callable[[T], object],
    load: Callable[[Sequence[T]], Any] = list,
) -> Response:
    """Paginate a list that is computed for each request and not read from a table.

    The cursor identifies a row by its `key`, so adding or removing other rows does not shift the
    pages. `load` turns the page's rows into what `schema` shows, for work that the rest can skip.
    """
    pager, keys = CursorPaging(), [str(key(row)) for row in rows]
    pager.base_url, size = request.build_absolute_uri(), pager.get_page_size(request)
    try:
        cursor = pager.decode_cursor(request)
        edge = keys.index(str(cursor.position)) if cursor else -1
    except NotFound:
        raise Invalid(_BAD_CURSOR) from None
    except ValueError:
        raise Invalid({"cursor": "The list has changed. Start from its first page."}) from None
    start, end = edge + 1, edge + 1 + size
    if cursor and cursor.reverse:
        start, end = max(0, edge - size), edge

    def link(index: int, *, back: bool) -> str:
        position: Any = keys[index]
        return pager.encode_cursor(Cursor(offset=0, reverse=back, position=position))

    shown = rows[start:end]
    return Response(
        {
            "next": link(end - 1, back=False) if shown and end < len(rows) else None,
            "previous": link(start, back=True) if shown and start else None,
            "results": schema(load(shown), many=True).data,
        }
    )

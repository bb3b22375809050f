from typing import Any

from django.core.exceptions import ValidationError
from django.db import DataError
from rest_framework.exceptions import NotFound
from rest_framework.pagination import CursorPagination
from rest_framework.request import Request

from gpu.rules.refusals import Invalid


class Cursor(CursorPagination):
    """A view's `ordering` is the order of its list."""

    page_size = 50
    page_size_query_param = "page_size"
    max_page_size = 200

    def get_ordering(self, request: Request, queryset: Any, view: Any) -> tuple[str, ...]:
        return (view.ordering,)

    def get_page_size(self, request: Request) -> int:
        size = request.query_params.get("page_size", str(self.page_size))
        if not (size.isdecimal() and len(size) < 4 and 1 <= int(size) <= self.max_page_size):
            raise Invalid({"page_size": f"A page holds from 1 to {self.max_page_size} items."})
        return int(size)

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> Any:
        try:
            return super().paginate_queryset(queryset, request, view)
        except (NotFound, ValidationError, ValueError, DataError):
            raise Invalid({"cursor": "Follow the “next” link of the page before."}) from None

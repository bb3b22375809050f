from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from django.core.exceptions import PermissionDenied
from django.http import HttpResponse

from gpu.rules.refusals import Forbidden

P = ParamSpec("P")


def forbidding(view: Callable[P, HttpResponse]) -> Callable[P, HttpResponse]:
    """Show an action's `Forbidden` on the 403 page, in the action's words."""

    @wraps(view)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> HttpResponse:
        try:
            return view(*args, **kwargs)
        except Forbidden as refusal:
            raise PermissionDenied(refusal.detail) from refusal

    return wrapper

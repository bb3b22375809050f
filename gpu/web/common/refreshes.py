"""Middleware for live refreshes, in which htmx fetches a page's own address again."""

from django.http import HttpRequest, HttpResponse
from django.utils.cache import add_never_cache_headers

from gpu.web.common.middleware import View

_in_progress: set[HttpRequest] = set()


def is_refresh(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def refreshes_in_progress() -> int:
    """Return how many refreshes this process is rendering."""
    return len(_in_progress)


def track_refreshes(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        if not is_refresh(request):
            return get_response(request)
        _in_progress.add(request)
        try:
            response = get_response(request)
        finally:
            _in_progress.discard(request)
        # A refresh leaves out parts of the page, so the browser's Back button must not show it.
        add_never_cache_headers(response)
        return response

    return middleware

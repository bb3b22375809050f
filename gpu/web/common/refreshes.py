"""Middleware for live refreshes, in which htmx fetches a page's own address again."""

from django.http import HttpRequest, HttpResponse
from django.utils.cache import add_never_cache_headers

from gpu.web.common.middleware import View


def is_refresh(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def never_cache_refreshes(get_response: View) -> View:
    """A refresh leaves out parts of the page, so the browser's Back button must not show it."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if is_refresh(request):
            add_never_cache_headers(response)
        return response

    return middleware

"""Middleware that activates the time zone which the user's browser stores in a cookie."""

from functools import cache
from urllib.parse import unquote
from zoneinfo import available_timezones

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from gpu.web.common.middleware import View

_zones = cache(available_timezones)


def reader_timezone(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        zone = unquote(request.COOKIES.get("timezone", ""))
        with timezone.override(zone if zone and zone in _zones() else None):
            return get_response(request)

    return middleware

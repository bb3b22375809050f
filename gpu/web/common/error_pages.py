"""The error pages that need more than a template."""

import sys

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.views import defaults


def too_many_attempts(request: HttpRequest) -> HttpResponse:
    """The page shown past one of allauth's rate limits, all of which are per minute."""
    response = render(request, "429.html", status=429)
    response["Retry-After"] = "60"
    return response


def server_error(request: HttpRequest) -> HttpResponse:
    """Django calls this while it handles the exception."""
    if isinstance(sys.exception(), OperationalError | InterfaceError):
        # Rendered without the request, whose user and session are in the database.
        return HttpResponse(render_to_string("503.html"), status=503, headers={"Retry-After": "5"})
    return defaults.server_error(request)

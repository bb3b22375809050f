"""Middleware that makes every form, the admin's too, safe to submit twice.

Django masks the CSRF token afresh for each page that it renders. So the same fields with the same
token are one form, sent again by a double click or a reload.
"""

import json

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac

from gpu.controllers.locks import exclusive
from gpu.models import AuditEvent, FormSubmission
from gpu.web.common.middleware import View

_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")
#: Seconds that a repeated submission waits for the first one to finish.
_LOCK_TIMEOUT = 20
_REPEATED = "That form had been sent already, so nothing was done again."
_UNDER_WAY = "That form is still being worked on. Reload this page in a moment."


def submit_once(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        if not _is_form(request):
            return get_response(request)
        digest, here = _digest(request), request.get_full_path()
        with exclusive(f"form {digest}", wait=_LOCK_TIMEOUT) as held:
            if not held:
                messages.error(request, _UNDER_WAY)
                return HttpResponseRedirect(here)
            if earlier := FormSubmission.objects.filter(pk=digest).first():
                messages.info(request, _REPEATED)
                return HttpResponseRedirect(earlier.location)
            began, actor = timezone.now(), request.user.get_username()
            response = get_response(request)
            # Every change leaves an audit event. A form that was refused can be sent again.
            if AuditEvent.objects.filter(actor=actor, at__gte=began).exists():
                FormSubmission.objects.create(pk=digest, location=response.get("Location", here))
            return response

    return middleware


def _is_form(request: HttpRequest) -> bool:
    return (
        request.method == "POST"
        and request.content_type in _FORMS
        and not request.path.startswith("/api/")
        and request.user.is_authenticated
        and "csrfmiddlewaretoken" in request.POST
    )


def _digest(request: HttpRequest) -> str:
    """Return an HMAC of the submission. A plain hash could expose a password in the form."""
    files = [(name, file.name, file.size) for name, file in request.FILES.dict().items()]  # type: ignore[union-attr]
    sent = [request.user.pk, request.get_full_path(), sorted(request.POST.lists()), files]
    return salted_hmac(__name__, json.dumps(sent), algorithm="sha256").hexdigest()

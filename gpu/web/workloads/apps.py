"""Pages that give access to a running workload: its app, and a shell."""

import re
from typing import Any
from uuid import UUID

from csp.decorators import csp_update
from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from gpu.actions.workloads import apps, containers
from gpu.models import Actor, Workload
from gpu.rules.refusals import Forbidden, Refusal
from gpu.rules.states import Kind, Role
from gpu.rules.workloads.apps import has_app, may_act_as_owner
from gpu.web.common.context import actor_of, find_workload, in_project
from gpu.web.common.refusals import forbidden_as_403


def access_context(actor: Actor, workload: Workload, role: Role | None) -> dict[str, Any]:
    """Return the template context for the app and shell links that this person may use."""
    serves = has_app(workload.definition) and not workload.finished
    has_container = workload.is_active and workload.kind != Kind.VM
    return {
        "portal_url": settings.PORTAL_URL,
        "serves": serves,
        "app_url": apps.app_url(workload),
        "public_url": apps.public_url(workload),
        "endpoints": workload.endpoints.all() if workload.definition.endpoint else [],
        "route": apps.route_of(workload),
        "can_open": serves and apps.can_open(actor, workload),
        "can_shell": has_container
        and may_act_as_owner(role, is_owner=actor.user == workload.owner),
    }


@login_required
@require_safe
@never_cache
@forbidden_as_403
def open_app(request: HttpRequest, pk: UUID) -> HttpResponse:
    """Redirect to the app's address, which sends an unknown browser back with a challenge.

    A request that has a challenge is redirected to the app with a one-time ticket.
    """
    actor, workload = actor_of(request), find_workload(request, pk)
    try:
        apps.require_can_open(actor, workload)
    except Forbidden:
        raise
    except Refusal as refusal:
        context = _context(request, workload) | {"problem": refusal.detail}
        return render(request, "workloads/apps/unopened.html", context, status=409)
    challenge, path = request.GET.get("challenge", ""), request.GET.get("path", "")
    if not re.fullmatch("[0-9a-f]{64}", challenge):
        return redirect(f"{apps.origin_of(pk)}/")
    return redirect(
        apps.issue_ticket(
            actor=actor,
            workload=workload,
            session_key=str(request.session.session_key),
            challenge=challenge,
            path=path if re.fullmatch("/[!-~]{0,4000}", path) else "/",
        )
    )


@login_required
@require_safe
# xterm.js writes its own style sheets.
@csp_update({"style-src": ["'self'", "'unsafe-inline'"]})  # type: ignore[untyped-decorator]
@forbidden_as_403
def shell(request: HttpRequest, pk: UUID) -> HttpResponse:
    workload, raw_worker = find_workload(request, pk), request.GET.get("worker", "")[:4]
    containers.require_owner(actor_of(request), workload)
    worker, workers = int(raw_worker) if raw_worker.isdecimal() else 0, workload.definition.workers
    context = _context(request, workload) | {"worker": worker}
    context["workers"] = range(workers) if workers > 1 else []
    try:
        containers.require_container(workload, worker)
    except Refusal as refusal:
        context["problem"] = refusal.detail
    return render(request, "workloads/apps/shell.html", context)


def _context(request: HttpRequest, workload: Workload) -> dict[str, Any]:
    return in_project(request, workload.project, "workloads") | {"workload": workload}

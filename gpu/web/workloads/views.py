from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.contrib.auth.decorators import login_required
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_POST

from gpu.actions.scheduling.leases import snoozes_left
from gpu.actions.workloads.lifecycle import release_workload, start_workload, stop_workload
from gpu.models import Workload
from gpu.rules.refusals import Paused, QuotaExceeded, VolumeInUse
from gpu.rules.states import State
from gpu.selectors.permissions import require_manager
from gpu.selectors.scheduling.estimates import lacks_grant, stored_estimate
from gpu.selectors.storage.uploads import upload_for
from gpu.selectors.usage.reports import usage_of
from gpu.selectors.workloads.dependencies import listed_prerequisites
from gpu.selectors.workloads.privacy import is_private_notebook, manifest_yaml_for
from gpu.web.common.context import actor_of, find_workload, in_project
from gpu.web.common.refusals import flash_refusal, forbidden_as_403
from gpu.web.quota.requests import request_would_help
from gpu.web.usage.utilisation import utilisation_context
from gpu.web.workloads.apps import access_context
from gpu.web.workloads.definition_fields import detail_rows

_TIMELINE = 100
_ATTEMPTS = 20


@login_required
def detail(request: HttpRequest, pk: UUID) -> HttpResponse:
    workload = find_workload(request, pk)
    if workload.owner_id == request.user.pk:
        workload.is_flagged = False  # Its owner has just been let in, so no query is needed.
    context = _context(request, workload)
    context |= access_context(actor_of(request), workload, context["role"])
    context["can_manage"] = workload.is_managed_by(actor_of(request), context["role"])
    context["is_private"] = is_private_notebook(actor_of(request), workload)
    context["upload"] = upload_for(actor_of(request), workload)
    context["detail_rows"] = detail_rows(workload.definition)
    workers = workload.definition.workers
    context["workers"] = [str(rank) for rank in range(workers)] if workers > 1 else []
    if workload.is_waiting:
        context["estimate"] = stored_estimate(workload)
    context["is_snoozed"] = workload.idleness.is_snoozed(timezone.now())
    if workload.idleness.reclaim_at:
        context["snoozes"] = snoozes_left(workload)
    if workload.state == State.QUEUED and workload.is_eligible:
        context["asked"] = workload.requests.open().first()
        context["grant_would_help"] = lacks_grant(workload)
    if workload.array:
        # Earlier attempts have failed, which lets PostgreSQL use the index of the array's states.
        failed_or_latest = Q(state=State.FAILED) | Q(is_retried=False)
        same = workload.array.workloads.filter(failed_or_latest, array_index=workload.array_index)
        context["attempts"] = same.exclude(pk=workload.pk).only("array", "state")[:_ATTEMPTS]
    context["prerequisites"] = listed_prerequisites(workload)
    context["usage"] = usage_of(workload)
    context["events"] = workload.events.order_by("-id")[:_TIMELINE]
    context |= utilisation_context(request, workload)
    return render(request, "workloads/detail.html", context)


@login_required
@forbidden_as_403
def manifest(request: HttpRequest, pk: UUID) -> HttpResponse:
    workload = find_workload(request, pk)
    yaml = manifest_yaml_for(actor_of(request), workload)
    response = HttpResponse(yaml, "application/yaml; charset=utf-8")
    return _attached(response, f"{workload.name}.yaml")


def _attached(response: HttpResponse, filename: str) -> HttpResponse:
    response["Content-Disposition"] = str(content_disposition_header(True, filename))
    return response


@login_required
@require_POST
@forbidden_as_403
def start(request: HttpRequest, pk: UUID) -> HttpResponse:
    workload = find_workload(request, pk)
    actor, asking = actor_of(request), "ask" in request.POST
    with flash_refusal(request):
        try:
            start_workload(actor=actor, workload=workload, queue=asking or "queue" in request.POST)
        except (QuotaExceeded, Paused, VolumeInUse) as refusal:
            context = {"refusal": refusal.detail, "can_ask": request_would_help(refusal)}
            return render(
                request,
                "workloads/actions/confirm_queue.html",
                _context(request, workload) | context,
            )
        if asking:
            page = reverse("ask", args=[workload.project.slug, workload.product.slug])
            return redirect(f"{page}?for={workload.pk}")
    return redirect(workload)


@login_required
@forbidden_as_403
def stop(request: HttpRequest, pk: UUID) -> HttpResponse:
    return _confirmed(request, pk, stop_workload, "workloads/actions/confirm_stop.html")


@login_required
@forbidden_as_403
def release(request: HttpRequest, pk: UUID) -> HttpResponse:
    return _confirmed(request, pk, release_workload, "workloads/actions/confirm_release.html")


def _confirmed(
    request: HttpRequest, pk: UUID, action: Callable[..., Workload], question: str
) -> HttpResponse:
    actor, workload = actor_of(request), find_workload(request, pk)
    require_manager(actor, workload)
    if request.method != "POST":
        return render(request, question, _context(request, workload))
    with flash_refusal(request):
        action(actor=actor, workload=workload)
    return redirect(workload)


def _context(request: HttpRequest, workload: Workload) -> dict[str, Any]:
    return in_project(request, workload.project, "workloads") | {"workload": workload}

"""The pages of a project's endpoints and of their keys."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.db.models import Max, Q, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from gpu.actions.projects.tokens import DEFAULT_DAYS, MAX_DAYS
from gpu.actions.serving.endpoints import delete_endpoint, endpoint_url, move_endpoint
from gpu.actions.serving.keys import create_key, revoke_key
from gpu.actions.workloads.apps import can_open
from gpu.models import Actor, Endpoint, Workload
from gpu.rules.states import Kind, Reason, Role, State
from gpu.selectors.permissions import require_manager
from gpu.web.common.context import actor_of, find_project, in_project
from gpu.web.common.forms import PortalForm
from gpu.web.common.refusals import flash_refusal, forbidden_as_403

_MAX_CANDIDATES = 100


class KeyForm(PortalForm):
    name = forms.CharField(help_text="Who or what will use it, so that you know which to revoke.")
    days = forms.IntegerField(
        label="Days until it expires",
        initial=DEFAULT_DAYS,
        min_value=1,
        max_value=MAX_DAYS,
        help_text=f"At most {MAX_DAYS}.",
    )


class MoveForm(PortalForm):
    workload = forms.UUIDField()


@login_required
def index(request: HttpRequest, slug: str) -> HttpResponse:
    project = find_project(request, slug)
    endpoints = project.endpoints.visible_to(actor_of(request)).select_related("workload__owner")
    counted = endpoints.annotate(calls=Sum("keys__calls"), last_call=Max("keys__last_used_at"))
    page = Paginator(counted.order_by("name", "pk"), 50).get_page(request.GET.get("page"))
    context = in_project(request, project, "endpoints") | {"page": page}
    return render(request, "serving/index.html", context)


@login_required
@never_cache
@forbidden_as_403
def detail(request: HttpRequest, slug: str, name: str) -> HttpResponse:
    actor, endpoint = actor_of(request), _find(request, slug, name)
    form, secret = KeyForm(request.POST or None), None
    if request.method == "POST":
        require_manager(actor, endpoint.workload)
    if form.is_valid():
        with form.showing_refusal():
            expires_at = timezone.now() + timedelta(days=form.cleaned_data["days"])
            # Show the secret in this response, because a redirect would have to store it.
            _, secret = create_key(
                actor=actor,
                endpoint=endpoint,
                name=form.cleaned_data["name"],
                expires_at=expires_at,
            )
            form = KeyForm()
    context = _context(request, endpoint) | {"form": form, "secret": secret}
    context["url"] = endpoint_url(endpoint)
    if endpoint.workload.is_managed_by(actor, context["role"]):
        context["can_manage"], context["keys"] = True, endpoint.keys.all()
        context["can_make_keys"] = can_open(actor, endpoint.workload)
        context["candidates"] = _candidates(actor, endpoint, context["role"])
    return render(request, "serving/detail.html", context)


@login_required
@require_POST
@forbidden_as_403
def move(request: HttpRequest, slug: str, name: str) -> HttpResponse:
    actor, endpoint, form = actor_of(request), _find(request, slug, name), MoveForm(request.POST)
    require_manager(actor, endpoint.workload)
    if not form.is_valid():
        messages.error(request, "Choose the service to move it to.")
        return redirect(endpoint)
    with flash_refusal(request):
        to = form.cleaned_data["workload"]
        moved = move_endpoint(actor=actor, endpoint=endpoint, workload_id=to)
        messages.success(request, f"New calls go to {moved.workload}.")
    return redirect(endpoint)


@login_required
@forbidden_as_403
def delete(request: HttpRequest, slug: str, name: str) -> HttpResponse:
    actor, endpoint = actor_of(request), _find(request, slug, name)
    require_manager(actor, endpoint.workload)
    if request.method != "POST":
        return render(request, "serving/confirm_delete.html", _context(request, endpoint))
    with flash_refusal(request):
        delete_endpoint(actor=actor, endpoint=endpoint)
        messages.success(request, f"The endpoint {name} has been deleted.")
    return redirect("endpoints", slug)


@login_required
@forbidden_as_403
def revoke(request: HttpRequest, slug: str, name: str, pk: int) -> HttpResponse:
    actor, endpoint = actor_of(request), _find(request, slug, name)
    require_manager(actor, endpoint.workload)
    key = get_object_or_404(endpoint.keys, pk=pk)
    if request.method != "POST":
        context = _context(request, endpoint) | {"key": key}
        return render(request, "serving/confirm_revoke.html", context)
    with flash_refusal(request):
        revoke_key(actor=actor, key=key)
        messages.success(request, f"“{key.name}” has been revoked.")
    return redirect(endpoint)


def _find(request: HttpRequest, slug: str, name: str) -> Endpoint:
    endpoints = find_project(request, slug).endpoints.visible_to(actor_of(request))
    return get_object_or_404(endpoints.in_full(), name=name)


def _context(request: HttpRequest, endpoint: Endpoint) -> dict[str, Any]:
    page = in_project(request, endpoint.project, "endpoints")
    return page | {"endpoint": endpoint, "workload": endpoint.workload}


def _candidates(actor: Actor, endpoint: Endpoint, role: Role | None) -> list[Workload]:
    """The services to which the actor can move the endpoint now."""
    answering = Q(state=State.RUNNING) | Q(state=State.STOPPED, reason=Reason.SLEEPING)
    services = Workload.objects.filter(answering, project=endpoint.project, kind=Kind.SERVICE)
    # An operator may open other people's services only as a member.
    is_admin = role is Role.ADMIN and endpoint.project.memberships.filter(user=actor.user).exists()
    own = services if is_admin else services.filter(owner=actor.user)
    others = own.filter(spec__port__gt=0).exclude(pk=endpoint.workload_id)
    return list(others.select_related("owner")[:_MAX_CANDIDATES])

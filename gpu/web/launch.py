from typing import Any
from uuid import UUID

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gpu.actions.drafts import LaunchRequest
from gpu.actions.launches import launch_again, launch_workload
from gpu.actions.lifecycle import edit_workload
from gpu.actions.permissions import require_launcher, require_manager
from gpu.actions.previews import preview_launch
from gpu.models import Project, Workload
from gpu.rules.refusals import QuotaExceeded, Refusal
from gpu.rules.states import Kind
from gpu.web.cards import cards_of
from gpu.web.context import actor_of, find_project, find_workload, in_project
from gpu.web.launch_forms import AgainForm, EditForm, LaunchForm, as_typed
from gpu.web.refusals import forbidding

_KINDS = {
    Kind.SERVICE: ("Service", "It runs until you stop it, and is restarted if it ends."),
    Kind.NOTEBOOK: ("Notebook", "JupyterLab in your browser, for you alone, until you stop it."),
    Kind.JOB: ("Job", "It runs its command to the end, and then frees what it held by itself."),
    Kind.VM: ("Virtual machine", "A machine of your own, which runs until you stop it."),
}


@login_required
@forbidding
def launch(request: HttpRequest, slug: str, product: str) -> HttpResponse:
    actor, project = actor_of(request), find_project(request, slug)
    require_launcher(actor, project)
    card = next((card for card in cards_of(project) if card.product.slug == product), None)
    if card is None:
        raise Http404
    full = card.entitlement.limit and not card.entitlement.free
    kinds = {kind: _KINDS[kind] for kind in card.product.kinds}
    kind = next((kind for kind in kinds if kind == request.GET.get("kind")), next(iter(kinds)))
    initial = _settings_to_copy(request, project) | {"queue": bool(full)}
    form = LaunchForm(
        request.POST or None, project=project, product=card.product, kind=kind, initial=initial
    )
    context: dict[str, Any] = {"form": form, "card": card, "kinds": kinds, "about": kinds[kind][1]}

    if form.is_valid():
        launch = LaunchRequest(
            project=project,
            product=card.product,
            typed=form.typed,
            name=form.cleaned_data["name"],
            queue=form.cleaned_data["queue"] or "queue_instead" in request.POST,
        )
        try:
            if "preview" not in request.POST:
                return redirect(launch_workload(actor=actor, request=launch))
            context["preview"] = preview_launch(actor=actor, request=launch)
        except Refusal as refusal:
            form.show_refusal(refusal)
            context["can_queue"] = isinstance(refusal, QuotaExceeded)
    return render(
        request, "workloads/launch.html", in_project(request, project, "catalog") | context
    )


def _settings_to_copy(request: HttpRequest, project: Project) -> dict[str, Any]:
    try:
        return as_typed(project.workloads.get(pk=UUID(request.GET["like"])).definition)
    except (KeyError, ValueError, Workload.DoesNotExist):
        return {}


@login_required
@forbidding
def again(request: HttpRequest, pk: UUID) -> HttpResponse:
    """A new workload with exactly this one's definition."""
    actor, earlier = actor_of(request), find_workload(request, pk)
    require_launcher(actor, earlier.project)
    initial = {"name": earlier.name if earlier.finished else ""}
    form = AgainForm(request.POST or None, initial=initial)
    if form.is_valid():
        try:
            return redirect(launch_again(actor=actor, earlier=earlier, **form.cleaned_data))
        except Refusal as refusal:
            form.show_refusal(refusal)
    context = in_project(request, earlier.project, "workloads")
    return render(request, "workloads/again.html", context | {"form": form, "workload": earlier})


@login_required
@forbidding
def edit(request: HttpRequest, pk: UUID) -> HttpResponse:
    actor, workload = actor_of(request), find_workload(request, pk)
    require_manager(actor, workload)
    form = EditForm(request.POST or None, workload=workload)
    if form.is_valid():
        try:
            product = form.products.get(form.cleaned_data["product"])
            edit_workload(actor=actor, workload=workload, typed=form.typed, product=product)
        except Refusal as refusal:
            form.show_refusal(refusal)
        else:
            messages.success(request, "Saved. The next start uses the new settings.")
            return redirect(workload)
    context = in_project(request, workload.project, "workloads")
    return render(request, "workloads/edit.html", context | {"form": form, "workload": workload})

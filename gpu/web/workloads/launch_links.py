"""The page on which admins make links, and the page that a link leads to."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from gpu.actions.workloads.launch_links import create_link, delete_link, follow_link
from gpu.models import Actor, Project, Workload
from gpu.rules.states import Kind, State
from gpu.selectors.quota.member_hours import limited_hours_of
from gpu.web.common.context import actor_of, find_administered_project, find_project, in_project
from gpu.web.common.forms import PortalForm, line
from gpu.web.common.refreshes import is_refresh
from gpu.web.common.refusals import flash_refusal, forbidden_as_403
from gpu.web.workloads.apps import access_context


class LinkForm(PortalForm):
    workload = forms.ModelChoiceField(
        Workload.objects.none(),
        label="Your notebook",
        empty_label=None,
        help_text="The link holds its GPU, image, size, volumes and variables, but not its files.",
    )
    name = line("Name", "Of the link, and of each student's notebook. Empty keeps the notebook's.")

    def __init__(self, *args: Any, project: Project, actor: Actor) -> None:
        super().__init__(*args)
        field: Any = self.fields["workload"]
        field.queryset = project.workloads.unfinished().filter(owner=actor.user, kind=Kind.NOTEBOOK)
        self.has_notebooks = field.queryset.exists()


@login_required
@forbidden_as_403
def index(request: HttpRequest, slug: str) -> HttpResponse:
    actor, project = actor_of(request), find_administered_project(request, slug)
    links = list(project.launch_links.select_related("product"))
    if "delete" in request.POST:
        for link in (each for each in links if each.name == request.POST["delete"]):
            delete_link(actor=actor, link=link)
            messages.success(request, f"The link “{link}” has been deleted. Its notebooks stay.")
        return redirect(request.path)
    form = LinkForm(request.POST or None, project=project, actor=actor)
    if form.is_valid():
        with form.showing_refusal():
            create_link(actor=actor, **form.cleaned_data)
            return redirect(request.path)
    context = in_project(request, project, "launch-links") | {"form": form, "links": links}
    return render(request, "projects/class/links.html", context)


@login_required
@forbidden_as_403
def follow(request: HttpRequest, slug: str, name: str) -> HttpResponse:
    """Offer the member's notebook. After their click, the page opens it as soon as it runs."""
    actor, project = actor_of(request), find_project(request, slug)
    link = get_object_or_404(project.launch_links.select_related("product"), name=name)
    if request.method == "POST":
        with flash_refusal(request):
            follow_link(actor=actor, link=link)
            return redirect(f"{request.path}?open")
        return redirect(request.path)
    assert actor.user is not None
    workload, wants_open = link.notebook_of(actor.user), "open" in request.GET
    context = in_project(request, project, "project") | {
        "link": link,
        "workload": workload,
        "definition": (workload or link).definition,
        "wants_open": wants_open,
        "own_hours": limited_hours_of(project, actor.user.pk),
    }
    if workload and workload.state == State.RUNNING:
        context |= access_context(actor, workload, context["role"])
        is_openable = context["app_url"] and context["can_open"]
        if wants_open and is_openable and is_refresh(request):
            return HttpResponse(
                headers={"HX-Redirect": reverse("workload-open", args=[workload.pk])}
            )
    return render(request, "projects/class/link.html", context)

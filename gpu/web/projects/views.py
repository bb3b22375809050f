from datetime import timedelta

from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.db.models import Count, F, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from gpu.models import Department, Project, Workload
from gpu.models.usage.budgets import budget_status_of
from gpu.models.workloads.arrays import with_counts
from gpu.models.workloads.workloads import with_positions
from gpu.rules.states import FINISHED
from gpu.selectors.quota.member_hours import limited_hours_of
from gpu.web.catalog.cards import cards_of
from gpu.web.common.context import actor_of, find_project, in_project

_SHOWN = 20
_ARRAYS_SHOWN = 5
_LATELY = timedelta(days=1)


@login_required
def home(request: HttpRequest) -> HttpResponse:
    """Redirect to the project of the user's latest workload, their only project, or the list."""
    actor = actor_of(request)
    if latest := Workload.objects.visible_to(actor).filter(owner=actor.user).first():
        return redirect(latest.project)
    projects = list(Project.objects.visible_to(actor)[:2])
    return redirect(projects[0] if len(projects) == 1 else "projects")


@login_required
def index(request: HttpRequest) -> HttpResponse:
    projects = Project.objects.visible_to(actor_of(request)).select_related("cluster")
    page = Paginator(projects, 50).get_page(request.GET.get("page"))
    holding = Workload.objects.visible_to(actor_of(request)).holding()
    holding = holding.filter(project__in=list(page)).order_by()
    counts = dict(holding.values_list("project").annotate(Count("pk")))
    rows = [(project, counts.get(project.pk, 0)) for project in page]
    departments = Department.objects.visible_to(actor_of(request))
    context = {"page": page, "rows": rows, "departments": departments}
    return render(request, "projects/index.html", context)


@login_required
def overview(request: HttpRequest, slug: str) -> HttpResponse:
    actor, project = actor_of(request), find_project(request, slug)
    cards = cards_of(project, actor.user)
    standalone = project.workloads.visible_to(actor).standalone().listed()
    workloads = with_positions(standalone.unfinished()[: _SHOWN + 1])
    finished = standalone.filter(state__in=FINISHED)
    # Unfinished arrays, and any that ended lately, since that is what their owners come to see.
    lately = ~Q(outcome__in=FINISHED) | Q(ended_at__gt=timezone.now() - _LATELY)
    in_order = (
        project.arrays.visible_to(actor)
        .filter(lately)
        .order_by(F("ended_at").desc(nulls_first=True), "-created_at")
    )
    arrays = with_counts(in_order.select_related("owner", "product")[: _ARRAYS_SHOWN + 1])
    entitled = [card for card in cards if card.is_relevant]
    members = project.memberships.visible_to(actor).select_related("user")
    context = {
        "cards": entitled,
        "links": project.launch_links.defer("spec") if project.private else [],
        "own_hours": limited_hours_of(project, request.user.pk),
        "budget": budget_status_of(project),
        "lending": [card.product for card in cards if not card.is_relevant and card.can_borrow],
        "other_products": len(cards) - len(entitled),
        "workloads": workloads[:_SHOWN],
        "finished": finished.order_by("-state_since")[:5],
        "arrays": arrays[:_ARRAYS_SHOWN],
        "has_more": len(workloads) > _SHOWN or len(arrays) > _ARRAYS_SHOWN,
        "members": members.order_by("user__username")[:50],
    }
    return render(
        request, "projects/overview.html", in_project(request, project, "project") | context
    )


@login_required
def catalog(request: HttpRequest, slug: str) -> HttpResponse:
    project = find_project(request, slug)
    context = in_project(request, project, "catalog") | {
        "cards": cards_of(project, actor_of(request).user)
    }
    return render(request, "projects/catalog.html", context)

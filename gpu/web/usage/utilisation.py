from typing import Any
from uuid import UUID

from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from gpu.actions.workloads.rightsizing import check_switch, switch_workload
from gpu.models import Cluster, MetricsSource, Product, Project, Run, Workload
from gpu.rules.refusals import Refusal
from gpu.selectors.permissions import require_manager, require_operator
from gpu.selectors.usage.rightsizing import advise, find_underuse
from gpu.selectors.usage.utilisation import (
    DEFAULT_PERIOD,
    UtilisationHistory,
    UtilisationSums,
    history_of,
    history_of_clusters,
)
from gpu.web.common.context import actor_of, find_project, find_workload, in_project
from gpu.web.common.refusals import flash_refusal, forbidden_as_403
from gpu.web.usage.charts import charts_of_totals, charts_of_workload, period_of, source_of

_PARTS = 25


@login_required
def of_project(request: HttpRequest, slug: str) -> HttpResponse:
    project, actor = find_project(request, slug), actor_of(request)
    runs = Run.objects.visible_in(project, actor)
    history = history_of(runs, period_of(request) or DEFAULT_PERIOD, "workload")
    context = in_project(request, project, "project-utilisation")
    page = _underuse(request, runs, Cluster.objects.filter(pk=project.cluster_id))
    context |= charts_of_totals(history) | {
        "source": source_of(project.cluster_id),
        "parts": _largest(history, Workload.objects.only("name")),
        "page": page,
        "advice": [(a, a.workload.is_managed_by(actor, context["role"])) for a in advise(page)],
    }
    return render(request, "usage/utilisation/project.html", context)


@login_required
@forbidden_as_403
def of_all(request: HttpRequest) -> HttpResponse:
    require_operator(actor_of(request))
    chosen = request.GET.get("cluster", "")
    everywhere = list(Cluster.objects.all())
    shown = [cluster.pk for cluster in everywhere if chosen in ("", cluster.slug)]
    runs = Run.objects.filter(project__cluster__in=shown)
    history = history_of_clusters(shown, period_of(request) or DEFAULT_PERIOD)
    sources = MetricsSource.objects.select_related("status").in_bulk()
    page = _underuse(request, runs, Cluster.objects.filter(pk__in=shown))
    context = charts_of_totals(history) | {
        "clusters": [(cluster, sources.get(cluster.pk)) for cluster in everywhere],
        "chosen": chosen,
        "parts": _largest(history, Project.objects.all()),
        "page": page,
        "advice": [(advice, True) for advice in advise(page)],
    }
    return render(request, "usage/utilisation/all.html", context)


def utilisation_context(request: HttpRequest, workload: Workload) -> dict[str, Any]:
    """Return the charts and the right-sizing advice for a workload's page."""
    use = charts_of_workload(request, workload)
    if not use or not use["history"].total.measured:
        return {"use": use}
    cluster = Cluster.objects.filter(pk=workload.project.cluster_id)
    found = advise(find_underuse(workload.runs.all(), cluster))
    return {"use": use, "advice": next(iter(found), None)}


@login_required
@forbidden_as_403
def switch(request: HttpRequest, pk: UUID) -> HttpResponse:
    actor, workload = actor_of(request), find_workload(request, pk)
    require_manager(actor, workload)
    product, gpus = _wanted(request, workload)
    if request.method == "POST":
        with flash_refusal(request):
            switch_workload(actor=actor, workload=workload, product=product, gpus=gpus)
        return redirect(workload)
    context = {"workload": workload, "product": product, "gpus": gpus}
    try:
        check_switch(workload, product, gpus)
    except Refusal as refusal:
        context["refusal"] = refusal.detail
    context |= in_project(request, workload.project, "workloads")
    return render(request, "usage/utilisation/switch.html", context)


def _wanted(request: HttpRequest, workload: Workload) -> tuple[Product, int]:
    slug, gpus = request.GET.get("product", ""), request.GET.get("gpus", "1")
    catalog = workload.project.cluster.products.select_related("cluster__status")
    if not (slug.isprintable() and gpus.isdecimal() and len(gpus) < 4):
        raise Http404
    return get_object_or_404(catalog, slug=slug), int(gpus)


def _underuse(request: HttpRequest, runs: QuerySet[Run], clusters: QuerySet[Cluster]) -> Any:
    return Paginator(find_underuse(runs, clusters), 20).get_page(request.GET.get("page"))


def _largest(history: UtilisationHistory, rows: QuerySet[Any]) -> list[tuple[Any, UtilisationSums]]:
    largest = sorted(history.parts.items(), key=lambda part: -part[1].held)[:_PARTS]
    found = rows.in_bulk([pk for pk, _ in largest])
    return [(found[pk], sums) for pk, sums in largest]

"""A project's list of workloads, and stopping or releasing those that are ticked in it."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import BadRequest
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from gpu.actions.workloads.bulk import BulkAction, BulkResult, act_on_many, find_targets
from gpu.models import Array, Workload
from gpu.models.workloads.arrays import with_counts
from gpu.models.workloads.querysets import LIST_COLUMNS
from gpu.models.workloads.workloads import with_positions
from gpu.rules.states import FINISHED
from gpu.selectors.permissions import require_launcher
from gpu.selectors.workloads import lists
from gpu.web.common.context import actor_of, find_project, in_project
from gpu.web.common.refusals import flash_refusal, forbidden_as_403

_VIEWS = {"current": "Current", "mine": "Mine", "finished": "Finished", "all": "All"}
_WORKLOADS, _ARRAYS = 50, 10
#: The first click on these columns puts the largest or the latest at the top.
_DESCENDING_FIRST = ("running", "gpus", "since")
_REFUSALS_SHOWN = 5


@dataclass(frozen=True)
class SortLink:
    #: The value of `sort` that a click asks for.
    sort: str
    #: The value of `aria-sort`. Empty unless the list is sorted by this column.
    direction: str


@login_required
def index(request: HttpRequest, slug: str) -> HttpResponse:
    actor, project = actor_of(request), find_project(request, slug)
    view = view if (view := request.GET.get("show", "")) in _VIEWS else "current"
    text = request.GET.get("q", "")[: lists.MAX_SEARCH_LENGTH].strip()
    sort = (
        sort if (sort := request.GET.get("sort", "")).removeprefix("-") in lists.SORT_KEYS else ""
    )
    own = Q(owner=actor.user) if view == "mine" else Q()
    workloads = project.workloads.visible_to(actor).filter(own)
    arrays = project.arrays.visible_to(actor).filter(own).select_related("owner", "product")
    if view == "current":
        workloads, arrays = workloads.unfinished(), arrays.unfinished()
    elif view == "finished":
        workloads, arrays = (
            workloads.filter(state__in=FINISHED),
            arrays.filter(outcome__in=FINISHED),
        )
    # An array's row stands for its members, unless a search picks some of them.
    workloads = lists.search_workloads(workloads, actor, text) if text else workloads.standalone()
    # Sorting thousands of whole rows would spill to disk, so only the page's own rows are read.
    ids = lists.sort_workloads(workloads, sort).values_list("pk", flat=True)
    arrays = lists.sort_arrays(lists.search_arrays(arrays, text), sort)
    page = Paginator(ids, _WORKLOADS).get_page(request.GET.get("page"))
    by_id = Workload.objects.listed().only(*LIST_COLUMNS, "spec").in_bulk(list(page))
    array_page = Paginator(arrays, _ARRAYS).get_page(request.GET.get("arrays"))

    context = in_project(request, project, "workloads")
    role, shown_arrays = context["role"], with_counts(array_page)
    shown = with_positions(by_id[pk] for pk in page if pk in by_id)
    lists.add_parameters(shown, actor, role)
    rows: list[Workload | Array] = [*shown, *shown_arrays]
    context |= {"page": page, "workloads": shown, "array_page": array_page, "arrays": shown_arrays}
    context |= {"view": view, "views": _VIEWS, "q": text, "sort": sort}
    context["sorting"] = {key: _sort_link(key, sort) for key in lists.SORT_KEYS}
    context["selectable"] = {r.pk for r in rows if not r.finished and r.is_managed_by(actor, role)}
    return render(request, "workloads/index.html", context)


def _sort_link(key: str, sort: str) -> SortLink:
    if sort == key:
        return SortLink(f"-{key}", "ascending")
    if sort == f"-{key}":
        return SortLink(key, "descending")
    return SortLink(f"-{key}" if key in _DESCENDING_FIRST else key, "")


@login_required
@forbidden_as_403
def bulk(request: HttpRequest, slug: str) -> HttpResponse:
    """A GET asks for confirmation, and a POST acts."""
    actor, project = actor_of(request), find_project(request, slug)
    require_launcher(actor, project)
    sent = request.POST if request.method == "POST" else request.GET
    back = sent.get("back", "")
    if not (
        back.startswith("/") and back.isprintable() and url_has_allowed_host_and_scheme(back, None)
    ):
        back = reverse("workloads", args=[slug])
    if not sent.getlist("ids"):
        messages.error(request, "Tick the workloads first, and then choose what to do with them.")
        return HttpResponseRedirect(back)
    action, ids = _parse(sent)
    with flash_refusal(request):
        if request.method == "POST":
            _report(request, action, act_on_many(actor=actor, action=action, ids=ids))
            return HttpResponseRedirect(back)
        found = find_targets(actor, ids).values()
        targets = [each for each in found if each and each.project_id == project.pk]
        if targets:
            context: dict[str, Any] = {"action": action, "targets": targets, "back": back}
            context["arrays"] = with_counts(each for each in targets if isinstance(each, Array))
            context |= in_project(request, project, "workloads")
            return render(request, "workloads/actions/confirm_many.html", context)
        messages.error(request, "None of these is in this project.")
    return HttpResponseRedirect(back)


def _parse(sent: QueryDict) -> tuple[BulkAction, list[UUID]]:
    try:
        return BulkAction(sent.get("action", "")), [*map(UUID, sent.getlist("ids"))]
    except ValueError:
        raise BadRequest from None


def _report(request: HttpRequest, action: BulkAction, results: list[BulkResult]) -> None:
    refused = [f"{r.target or r.id}: {r.refusal.detail}" for r in results if r.refusal]
    verb = "stopped" if action is BulkAction.STOP else "released"
    if done := len(results) - len(refused):
        messages.success(
            request, f"{done} of {len(results)} {'is' if done == 1 else 'are'} being {verb}."
        )
    for text in refused[:_REFUSALS_SHOWN]:
        messages.error(request, text)
    if rest := refused[_REFUSALS_SHOWN:]:
        messages.error(request, f"{len(rest)} more could not be {verb}.")

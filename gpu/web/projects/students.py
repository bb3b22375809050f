"""A teacher's view of a class: what each student is doing, and stopping all of it."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize

from gpu.actions.projects.stop_all import stop_members_workloads
from gpu.rules.quota.member_hours import HoursPeriod
from gpu.rules.text.quantities import format_bytes
from gpu.selectors.projects.activity import activity_of, homes_lacking, stoppable_in, students_of
from gpu.web.common.context import actor_of, find_administered_project, in_project
from gpu.web.common.refusals import flash_refusal, forbidden_as_403

_PAGE_SIZE = 50


@login_required
@forbidden_as_403
def index(request: HttpRequest, slug: str) -> HttpResponse:
    project = find_administered_project(request, slug)
    page = Paginator(students_of(project), _PAGE_SIZE).get_page(request.GET.get("page"))
    context = {
        "page": page,
        "rows": [(row, format_bytes(row.storage)) for row in activity_of(project, list(page))],
        "period": HoursPeriod(project.member_hours_period).phrase,
        "live": stoppable_in(project).count(),
        "homes_lacking": homes_lacking(project),
    }
    context |= in_project(request, project, "students")
    return render(request, "projects/class/students.html", context)


@login_required
@forbidden_as_403
def stop_all(request: HttpRequest, slug: str) -> HttpResponse:
    project = find_administered_project(request, slug)
    if request.method == "POST":
        with flash_refusal(request):
            count = stop_members_workloads(actor=actor_of(request), project=project)
            messages.success(request, f"Stopping {count} workload{pluralize(count)}.")
        return redirect("students", slug)
    context = in_project(request, project, "students") | {"live": stoppable_in(project).count()}
    return render(request, "projects/class/confirm_stop.html", context)

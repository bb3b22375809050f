from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gpu.models.budgets import standing_of
from gpu.queries.usage import Grouping
from gpu.queries.usage_tables import choose_days, table_of
from gpu.web.context import find_project, in_project

_TABLES = (Grouping.PRODUCT, Grouping.MEMBER, Grouping.MONTH)


@login_required
def index(request: HttpRequest, slug: str) -> HttpResponse:
    project, choice = find_project(request, slug), choose_days(request.GET)
    tables = [table_of(choice.days, [by], project) for by in _TABLES] if choice.days else []
    context = {"choice": choice, "tables": tables, "budget": standing_of(project)}
    return render(request, "usage/index.html", in_project(request, project, "usage") | context)

"""The statement of a project or of a department, for one month."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from gpu.models import Department, Project
from gpu.rules.refusals import BadValue
from gpu.rules.usage.periods import month_of, months_between, parse_month
from gpu.selectors.quota.departments import manages_department
from gpu.selectors.usage.statements import BillingMonth, bill_for, billing_month
from gpu.web.common.context import actor_of, find_project, in_project
from gpu.web.quota.departments.context import find_department, render_tab

_LINES, _MEMBERS = 100, 50
#: The page links to the months that are this close to the one that it shows.
_NEARBY = timedelta(days=190)


@login_required
def of_project(request: HttpRequest, slug: str, month: str = "") -> HttpResponse:
    project = find_project(request, slug)
    if request.GET.get("format") == "csv":
        return _download("api-statement-detail", slug, _month(month))
    context = in_project(request, project, "statement") | _context(request, project, month)
    context |= {"route": "statement", "is_partial": _is_partial(request, project)}
    return render(request, "usage/statements/project.html", context)


@login_required
def of_department(request: HttpRequest, slug: str, month: str = "") -> HttpResponse:
    department, route = find_department(request, slug), "department-statement"
    if request.GET.get("format") == "csv":
        return _download("api-department-statement-detail", slug, _month(month))
    context = _context(request, department, month)
    return render_tab(request, department, route, "statement", route=route, **context)


def _is_partial(request: HttpRequest, project: Project) -> bool:
    actor = actor_of(request)
    return project.hides_others_from(actor) and not manages_department(actor, project.department_id)


def _download(route: str, slug: str, month: BillingMonth) -> HttpResponse:
    """Redirect to the API's CSV, so that an expired session gets the sign-in page and not JSON."""
    return redirect(f"{reverse(route, args=[slug, str(month)])}?format=csv")


def _month(text: str) -> BillingMonth:
    zone, now = settings.ACCOUNTING_TIME_ZONE, timezone.now()
    try:
        days = parse_month(text, zone) if text else month_of(now, zone)
    except BadValue:
        raise Http404 from None
    if days.start > now:
        raise Http404
    return billing_month(days.first)


def _context(request: HttpRequest, payer: Project | Department, text: str) -> dict[str, Any]:
    month, zone = _month(text), settings.ACCOUNTING_TIME_ZONE
    bill = bill_for(actor_of(request), payer, month)
    first = payer.statements.order_by("month").values_list("starts_at", flat=True).first()
    earliest = min(first or payer.created_at, month.starts_at)
    nearby = max(earliest, month.starts_at - _NEARBY), min(timezone.now(), month.ends_at + _NEARBY)
    return {
        "payer": payer,
        "bill": bill,
        "page": Paginator(bill.lines, _LINES).get_page(request.GET.get("page")),
        "members": Paginator(bill.by_member, _MEMBERS).get_page(request.GET.get("members")),
        "months": [days.first for days in reversed(months_between(*nearby, zone))],
        "has_samples": any(line.is_sample for line in bill.lines),
    }

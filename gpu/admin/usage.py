from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path

from gpu.admin.base import ActionAdmin
from gpu.admin.site import site
from gpu.models import Hold
from gpu.queries.usage import Grouping
from gpu.queries.usage_tables import choose_days, table_of

_MOST_WORDS = 3
_COLUMNS = (
    *("workload", "project", "member", "product", "units"),
    *("started_at", "ended_at", "is_estimated", "is_sample"),
)


@admin.register(Hold, site=site)
class UsageAdmin(ActionAdmin[Hold]):
    """It opens on the report. The intervals behind that are a link away, and cannot be edited."""

    can_add = can_change = False
    list_display = _COLUMNS
    fields = [*_COLUMNS, "run", "pod_uid"]
    list_filter = ["is_estimated", "product"]
    list_select_related = ["project", "member", "product", "run__workload"]
    search_fields = ["project__slug"]
    search_help_text = "The whole name of a project, a member or a workload."
    show_full_result_count = False

    def get_urls(self) -> list[URLPattern]:
        intervals = self.admin_site.admin_view(super().changelist_view)
        return [path("intervals/", intervals, name="gpu_hold_intervals"), *super().get_urls()]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Hold], search_term: str
    ) -> tuple[QuerySet[Hold], bool]:
        for name in search_term.lower().split()[:_MOST_WORDS]:
            # Joined by OR, the three would be tried on every interval.
            ways = ("project__slug", "member__username__iexact", "run__workload__name")
            first, *rest = (Hold.objects.filter(**{way: name}).values("pk") for way in ways)
            queryset = queryset.filter(pk__in=first.union(*rest, all=True))
        return queryset, False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        choice, asked = choose_days(request.GET), request.GET.getlist("by")
        by = [grouping for grouping in Grouping if grouping in asked] or [Grouping.PROJECT]
        context: dict[str, Any] = {"choice": choice, "groupings": list(Grouping), "by": by}
        if choice.days:
            table = table_of(choice.days, by)
            page = Paginator(table.lines, self.list_per_page).get_page(request.GET.get("page"))
            context |= {"table": table, "page": page}
        return self.page(request, "admin/usage.html", "Usage", **context)

    @admin.display(description="workload")
    def workload(self, hold: Hold) -> str:
        return hold.run.workload.name

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from django.conf import settings
from django.http import HttpResponse
from django.utils import timezone
from django.utils.text import slugify
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request

from gpu.api.common.base import Resource
from gpu.api.common.fields import Moment, department_named, known_project_named, named
from gpu.api.common.lists import page_of
from gpu.api.usage.prices import Money
from gpu.features.onboarding.sheets.writing import CSV, to_csv
from gpu.models import Hold, Product
from gpu.models.usage.usage_filters import UsageFilter
from gpu.rules.refusals import Problems
from gpu.rules.usage.periods import parse_month
from gpu.selectors.usage.reports import HOURS, Grouping, UsageRow, report


class Hours(serializers.FloatField):
    def to_representation(self, value: Any) -> Any:
        return float(round(value, 6))


class UsageSerializer(serializers.Serializer[Any]):
    """A report row. Of its first five fields, it has only those that it is grouped by."""

    month = serializers.CharField(required=False, help_text="In the accounting time zone.")
    department = serializers.CharField(
        required=False, allow_blank=True, help_text="The project's present one. Empty for none."
    )
    project = serializers.CharField(required=False)
    member = serializers.CharField(required=False)
    product = serializers.CharField(required=False)
    unit_hours = Hours()
    cost = Money(max_digits=None, help_text="Null if no part of it had a price.")
    currency = serializers.CharField()
    gpu_hours = Hours(help_text="The part of `unit_hours` on products that have a GPU.")
    unpriced_hours = Hours(help_text="The part for which there was no price.")
    estimated_hours = Hours(help_text="The part in intervals whose end the portal did not see.")
    sample_hours = Hours(help_text="The part that is a demo's sample data.")
    preemptible_hours = Hours(help_text="The part on idle GPUs that were lent.")


class UsageQuery(serializers.Serializer[Any]):
    department = serializers.CharField(required=False, help_text="For its managers and operators.")
    project = serializers.CharField(required=False)
    product = serializers.CharField(required=False)
    member = serializers.CharField(required=False)
    workload = serializers.UUIDField(required=False, help_text="Its id, for its cost so far.")
    to = Moment(required=False, help_text="Up to this moment, or to now.")
    month = serializers.CharField(required=False, help_text="Such as 2027-03, for `from` and `to`.")
    group_by = serializers.CharField(
        default="project,product", help_text=f"Any of {', '.join(Grouping)}, with commas between."
    )
    format = serializers.ChoiceField(["json", "csv"], required=False)

    def get_fields(self) -> dict[str, Any]:
        # `from` is a Python keyword, so this field cannot be declared above.
        return super().get_fields() | {"from": Moment(required=False)}

    def validate_group_by(self, text: str) -> list[Grouping]:
        try:
            return list(dict.fromkeys(Grouping(word.strip()) for word in text.split(",")))
        except ValueError:
            raise serializers.ValidationError(f"Choose among {', '.join(Grouping)}.") from None

    def validate(self, query: dict[str, Any]) -> dict[str, Any]:
        problems = Problems()
        if "month" in query and query.keys() & {"from", "to"}:
            problems["month"] = "Give a month, or “from” and “to”, and not both."
        elif "month" in query:
            with problems.on("month"):
                month = parse_month(query["month"], settings.ACCOUNTING_TIME_ZONE)
                query |= {"from": month.start, "to": month.end}
        elif query.keys() >= {"from", "to"} and query["to"] < query["from"]:
            problems["to"] = "The end cannot be before the start."
        problems.refuse()
        return query


class Usage(Resource[Hold]):
    queryset = Hold.objects.none()
    serializer_class = UsageSerializer
    parameters = tuple(UsageQuery().fields)

    @extend_schema(
        parameters=[UsageQuery],
        responses={(200, "application/json"): UsageSerializer(many=True), (200, "text/csv"): str},
    )
    def list(self, request: Request) -> HttpResponse:
        """Report the hours used and their cost. Workloads that still run are counted up to now.

        JSON is paginated. CSV has every row, all computed at the same moment.
        """
        asked = UsageQuery(data=request.query_params.dict())
        asked.is_valid(raise_exception=True)
        query, by = asked.validated_data, asked.validated_data["group_by"]
        lines = report(self._filter(query), by, query.get("from"), query.get("to"))

        def rows(shown: Sequence[UsageRow]) -> Sequence[dict[str, object]]:
            return [_row(by, line) for line in shown]

        if not wants_csv(request):
            return page_of(request, lines, UsageSerializer, lambda line: [*line.keys], load=rows)
        heading: list[object] = [*_row(by, UsageRow(tuple(by)))]
        table = [heading, *([*row.values()] for row in rows(lines))]
        saved_as = {"Content-Disposition": f'attachment; filename="{_file_name(query)}.csv"'}
        return HttpResponse(to_csv(table), content_type=CSV, headers=saved_as)

    def _filter(self, query: dict[str, Any]) -> UsageFilter:
        which = replace(UsageFilter.visible_to(self.actor), workload=query.get("workload"))
        if "department" in query:
            department = department_named(query["department"], self.actor)
            which = which.narrowed(project__in=department.projects.all())
        if "project" in query:
            which = which.narrowed(project=known_project_named(query["project"], self.actor))
        if "product" in query:
            catalog = Product.objects.known_to(self.actor)
            which = which.narrowed(product=named(catalog, "product", slug=query["product"]))
        return which.of_member(query["member"]) if "member" in query else which


def wants_csv(request: Request) -> bool:
    """The parameter `format` decides, or else the header `Accept`."""
    if given := request.query_params.get("format"):
        return given == "csv"
    return request.get_preferred_type(["application/json", "text/csv"]) == "text/csv"


def _file_name(query: dict[str, Any]) -> str:
    """Return a name such as usage-vision-2027-03-01-to-2027-03-31-by-member.

    The dates are in the accounting time zone.
    """
    zone = settings.ACCOUNTING_TIME_ZONE
    first = query["from"].astimezone(zone).date() if "from" in query else "start"
    last = (query.get("to", timezone.now()) - timedelta.resolution).astimezone(zone).date()
    owner = query.get("project") or query.get("department", "all-projects")
    whose = [owner, query.get("product"), query.get("member")]
    words = ["usage", *whose, first, "to", last, "by", *query["group_by"]]
    return slugify("-".join(str(word) for word in words if word))


def _row(by: Sequence[Grouping], line: UsageRow) -> dict[str, object]:
    hours = {name: round(getattr(line, name), 6) for name in HOURS}
    cost = None if line.cost is None else line.cost.quantize(Decimal("0.0001"), ROUND_HALF_UP)
    names = {grouping.value: key for grouping, key in zip(by, line.keys, strict=True)}
    figures = {"unit_hours": hours["unit_hours"], "cost": cost, "currency": settings.CURRENCY}
    return {**names, **figures, **hours}

from collections.abc import Callable
from typing import Any, TypeVar

from django.conf import settings
from django.http import Http404, HttpResponse
from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gpu.api.common.base import Resource
from gpu.api.common.fields import department_named, known_project_named
from gpu.api.usage.prices import Cents, Money
from gpu.api.usage.reports import Hours, wants_csv
from gpu.features.onboarding.sheets.writing import CSV, to_csv
from gpu.models import Statement
from gpu.rules.refusals import BadValue, Invalid
from gpu.rules.usage.periods import parse_month
from gpu.selectors.permissions import require_operator
from gpu.selectors.usage.statements import Bill, Line, Payer, bill_for, billing_month

View = TypeVar("View", bound=Callable[..., HttpResponse])


class StatementLineSerializer(serializers.Serializer[Any]):
    """What one workload held of one product at one price."""

    department = serializers.CharField(allow_blank=True, help_text="Empty for none.")
    project = serializers.CharField()
    cost_centre = serializers.CharField(allow_blank=True)
    member = serializers.CharField()
    product = serializers.CharField()
    workload = serializers.UUIDField()
    workload_name = serializers.CharField()
    unit_hours = Hours()
    price = Money(help_text="Of a unit-hour. Null if there was none, and then `cost` is 0.")
    cost = Cents(allow_null=False)
    preemptible = serializers.BooleanField()
    estimated = serializers.BooleanField(help_text="The portal did not see one of its pods end.")
    sample_data = serializers.BooleanField()

    def to_representation(self, line: Line) -> dict[str, Any]:
        # A statement is not paged, and going through the fields is slow for thousands of lines.
        return {
            "department": line.statement.department_slug,
            "project": line.statement.project.slug,
            "cost_centre": line.statement.cost_centre,
            "member": line.username,
            "product": line.product_slug,
            "workload": str(line.workload_id),
            "workload_name": line.workload_name,
            "unit_hours": float(line.unit_hours),
            "price": None if line.price is None else f"{line.price:.4f}",
            "cost": f"{line.cost:.2f}",
            "preemptible": line.is_preemptible,
            "estimated": line.is_estimated,
            "sample_data": line.is_sample,
        }


class ProjectTotalSerializer(serializers.Serializer[Any]):
    project = serializers.CharField(source="first.statement.project.slug")
    name = serializers.CharField(source="first.statement.project_name")
    cost_centre = serializers.CharField(source="first.statement.cost_centre", allow_blank=True)
    total = Cents(source="cost", allow_null=False)


class StatementSerializer(serializers.Serializer[Any]):
    month = serializers.CharField()
    starts_at = serializers.DateTimeField(source="month.starts_at")
    ends_at = serializers.DateTimeField(source="month.ends_at")
    closed = serializers.BooleanField(help_text="Once this is true, the statement never changes.")
    closed_at = serializers.DateTimeField(allow_null=True)
    currency = serializers.CharField(source="month.currency")
    total = Cents(allow_null=False, help_text="Exactly the sum of the lines' costs.")
    lines = StatementLineSerializer(many=True)


class ProjectStatementSerializer(StatementSerializer):
    cost_centre = serializers.SerializerMethodField()

    def get_cost_centre(self, bill: Bill) -> str:
        return bill.statements[0].cost_centre if bill.statements else ""


class JointStatementSerializer(StatementSerializer):
    projects = ProjectTotalSerializer(
        source="by_project", many=True, help_text="Those that used anything."
    )


class StatementQuery(serializers.Serializer[Any]):
    format = serializers.ChoiceField(["json", "csv"], required=False)


def _schema(serializer: type[StatementSerializer], *path: str) -> Callable[[View], View]:
    return extend_schema(
        parameters=[
            *(OpenApiParameter(name, str, "path") for name in path),
            OpenApiParameter("month", str, "path", description="Such as 2027-03."),
            StatementQuery,
        ],
        responses={(200, "application/json"): serializer, (200, "text/csv"): str},
    )


class _Statements(Resource[Statement]):
    queryset = Statement.objects.none()
    lookup_url_kwarg = "month"
    parameters = ("format",)

    def answer(self, payer: Payer, text: str) -> HttpResponse:
        query = StatementQuery(data=self.request.query_params.dict())
        query.is_valid(raise_exception=True)
        try:
            month = billing_month(parse_month(text, settings.ACCOUNTING_TIME_ZONE).first)
        except BadValue as error:
            raise Invalid({"month": str(error)}) from None
        if month.starts_at > timezone.now():
            raise Http404
        bill = bill_for(self.actor, payer, month)
        if not wants_csv(self.request):
            return Response(self.get_serializer(bill).data)
        name = f"statement-{payer or 'all-projects'}-{month}{'' if bill.closed else '-open'}.csv"
        saved_as = {"Content-Disposition": f'attachment; filename="{name}"'}
        return HttpResponse(_csv(bill), content_type=CSV, headers=saved_as)


class ProjectStatements(_Statements):
    serializer_class = ProjectStatementSerializer

    @_schema(ProjectStatementSerializer, "slug")
    def retrieve(self, request: Request, slug: str, month: str) -> HttpResponse:
        """Get a project's statement for a month. Until it is closed, it is counted up to now."""
        return self.answer(known_project_named(slug, self.actor), month)


class DepartmentStatements(_Statements):
    serializer_class = JointStatementSerializer

    @_schema(JointStatementSerializer, "slug")
    def retrieve(self, request: Request, slug: str, month: str) -> HttpResponse:
        """Get the statement of the projects that were in a department when the month closed."""
        return self.answer(department_named(slug, self.actor), month)


class AllStatements(_Statements):
    serializer_class = JointStatementSerializer

    @_schema(JointStatementSerializer)
    def retrieve(self, request: Request, month: str) -> HttpResponse:
        """Get every project's statement for a month in one. For operators."""
        require_operator(self.actor)
        return self.answer(None, month)


def _csv(bill: Bill) -> bytes:
    """One row for each line and none for the total, so that a column's sum is the total."""
    lines = StatementLineSerializer(bill.lines, many=True).data
    columns = list(StatementLineSerializer().fields)
    shared = {"currency": bill.month.currency, "closed": bill.closed}
    rows = ([str(bill.month), *line.values(), *shared.values()] for line in lines)
    return to_csv([["month", *columns, *shared], *rows])

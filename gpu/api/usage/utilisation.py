from dataclasses import replace
from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpu.api.common.base import SLUG, UUID, Resource
from gpu.api.common.fields import Input, named, project_named
from gpu.models import Cluster, Project, Run, Workload
from gpu.selectors.permissions import require_operator
from gpu.selectors.usage.utilisation import (
    DEFAULT_PERIOD,
    PERIODS,
    Period,
    UtilisationHistory,
    UtilisationSums,
    history_of,
    history_of_clusters,
    history_of_workload,
)


class PeriodQuery(Input):
    period = serializers.ChoiceField(list(PERIODS), required=False)


class ClusterQuery(PeriodQuery):
    cluster = serializers.CharField(required=False)


def _figure(help_text: str) -> serializers.FloatField:
    return serializers.FloatField(allow_null=True, help_text=f"{help_text} Null is unknown.")


class UseSerializer(serializers.Serializer[Any]):
    gpu_hours_allocated = serializers.FloatField(help_text="A share is its part of a card.")
    gpu_hours_measured = serializers.FloatField()
    gpu_hours_used = _figure("Of those that were measured.")
    percent = _figure("The mean load, of what was allocated and measured.")
    peak_percent = _figure("The highest sample of any one GPU.")
    gib_hours_allocated = serializers.FloatField(help_text="GPU memory.")
    gib_hours_measured = serializers.FloatField()
    gib_hours_used = _figure("Of those that were measured.")
    memory_mib = _figure("The mean for one GPU.")
    peak_memory_mib = _figure("The highest sample of any one GPU.")


class UseStepSerializer(UseSerializer):
    starts_at = serializers.DateTimeField()
    card_percent = _figure("The load of a whole card that the workload shared with others.")
    card_memory_mib = _figure("That whole card's memory.")


class UsePartSerializer(UseSerializer):
    name = serializers.CharField(help_text="A workload's id, or a project's slug.")


class UtilisationSerializer(serializers.Serializer[Any]):
    period = serializers.CharField()
    starts_at = serializers.DateTimeField()
    ends_at = serializers.DateTimeField()
    step = serializers.IntegerField(help_text="Seconds.")
    sample_data = serializers.BooleanField(help_text="It includes the demo's made-up history.")
    total = UseSerializer()
    steps = UseStepSerializer(many=True)
    parts = UsePartSerializer(many=True, help_text="The totals by workload or by project.")


@extend_schema(responses=UtilisationSerializer)
class Utilisation(Resource[Workload]):
    queryset = Workload.objects.none()

    @extend_schema(parameters=[ClusterQuery])
    @action(detail=False, url_path="utilisation", parameters=("period", "cluster"))
    def everywhere(self, request: Request) -> Response:
        """Compare allocated GPU time with measured use, for all projects. For operators."""
        require_operator(self.actor)
        clusters = list(Cluster.objects.values_list("pk", flat=True))
        if slug := self._query().get("cluster"):
            clusters = [named(Cluster.objects.all(), "cluster", slug=slug).pk]
        history = history_of_clusters(clusters, self._period() or DEFAULT_PERIOD)
        slugs = dict(Project.objects.values_list("pk", "slug"))
        return _show(replace(history, parts={slugs[pk]: s for pk, s in history.parts.items()}))

    @extend_schema(parameters=[PeriodQuery, OpenApiParameter("slug", str, "path")])
    @action(detail=False, url_path=f"projects/(?P<slug>{SLUG})/utilisation", parameters=("period",))
    def of_project(self, request: Request, slug: str) -> Response:
        """Compare allocated GPU time with measured use, for one project."""
        runs = Run.objects.visible_in(project_named(slug, self.actor), self.actor)
        return _show(history_of(runs, self._period() or DEFAULT_PERIOD, "workload"))

    @extend_schema(parameters=[PeriodQuery])
    @action(detail=False, url_path=f"workloads/(?P<pk>{UUID})/utilisation", parameters=("period",))
    def of_workload(self, request: Request, pk: str) -> Response:
        """Compare allocated GPU time with measured use, until the workload last held a GPU."""
        workload = get_object_or_404(Workload.objects.visible_to(self.actor), pk=pk)
        return _show(history_of_workload(workload, self._period()))

    def _query(self) -> dict[str, str]:
        query = ClusterQuery(data=self.request.query_params.dict())
        query.is_valid(raise_exception=True)
        return dict(query.validated_data)

    def _period(self) -> Period | None:
        return PERIODS.get(self._query().get("period", ""))


def _show(history: UtilisationHistory) -> Response:
    steps = [
        _use(step.own)
        | {"starts_at": step.start}
        | {"card_percent": step.card.percent, "card_memory_mib": step.card.mib}
        for step in history.steps
    ]
    shown = {
        "period": history.period.key,
        "starts_at": history.start,
        "ends_at": history.end,
        "step": history.width,
        "sample_data": history.has_samples,
        "total": _use(history.total),
        "steps": steps,
        "parts": [_use(sums) | {"name": name} for name, sums in history.parts.items()],
    }
    return Response(UtilisationSerializer(shown).data)


def _use(sums: UtilisationSums) -> dict[str, Any]:
    hour, gib_hour = 3600, 3600 * 1024
    return {
        "gpu_hours_allocated": sums.held / hour,
        "gpu_hours_measured": sums.measured / hour,
        "gpu_hours_used": sums.used / hour if sums.measured else None,
        "percent": sums.percent,
        "peak_percent": sums.peak_percent if sums.measured else None,
        "gib_hours_allocated": sums.memory_held / gib_hour,
        "gib_hours_measured": sums.memory_measured / gib_hour,
        "gib_hours_used": sums.memory_used / gib_hour if sums.memory_time else None,
        "memory_mib": sums.mib,
        "peak_memory_mib": sums.peak_mib if sums.memory_time else None,
    }

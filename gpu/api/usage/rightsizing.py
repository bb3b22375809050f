from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpu.actions.workloads.rightsizing import switch_workload
from gpu.api.common.base import PAGING, UUID, Resource
from gpu.api.common.fields import Input, named, project_named
from gpu.api.common.lists import page_of
from gpu.api.workloads.outputs import WorkloadSerializer
from gpu.models import Cluster, Project, Run, Workload
from gpu.selectors.usage.rightsizing import Advice, Suggestion, advise, find_underuse


class SuggestionSerializer(serializers.Serializer[Suggestion]):
    product = serializers.CharField(source="product.slug")
    gpus = serializers.IntegerField()
    granted = serializers.BooleanField(help_text="The project's limit is large enough for it.")


class AdviceSerializer(serializers.Serializer[Advice]):
    workload = serializers.UUIDField(source="workload.pk")
    name = serializers.CharField(source="workload.name")
    project = serializers.CharField(source="workload.project.slug")
    owner = serializers.CharField(source="workload.owner.username")
    state = serializers.CharField(source="workload.state")
    product = serializers.CharField(source="workload.product.slug")
    gpus = serializers.IntegerField(source="workload.definition.gpus")
    sample_data = serializers.BooleanField(source="workload.run.is_sample")
    days = serializers.IntegerField(source="use.days")
    threshold_percent = serializers.IntegerField(source="threshold")
    percent = serializers.FloatField(source="use.percent", help_text="The mean over those days.")
    wasted_gpu_hours = serializers.FloatField(source="wasted_hours")
    peak_memory_mib = serializers.FloatField(source="need.gpu_mib", help_text="On one GPU.")
    fits = SuggestionSerializer(many=True, help_text="The smallest first.")


class ProjectQuery(Input):
    project = serializers.CharField(required=False)


class SwitchTo(Input):
    product = serializers.CharField()
    gpus = serializers.IntegerField(default=1, min_value=0, max_value=999)


class RightSizing(Resource[Workload]):
    queryset = Workload.objects.none()
    serializer_class = WorkloadSerializer

    @extend_schema(responses=AdviceSerializer(many=True), parameters=[ProjectQuery])
    @action(detail=False, url_path="right-sizing", parameters=("project", *PAGING))
    def report(self, request: Request) -> Response:
        """List the workloads that have underused their GPUs for days, the most wasteful first."""
        projects = Project.objects.visible_to(self.actor)
        query = ProjectQuery(
            data={k: v for k, v in request.query_params.items() if k not in PAGING}
        )
        query.is_valid(raise_exception=True)
        if slug := query.validated_data.get("project"):
            projects = projects.filter(pk=project_named(slug, self.actor).pk)
        clusters = Cluster.objects.filter(pk__in=projects.values("cluster"))
        runs = Run.objects.visible_to(self.actor).filter(project__in=projects)
        report = find_underuse(runs, clusters)
        return page_of(request, report, AdviceSerializer, lambda each: each.workload, load=advise)

    @extend_schema(request=SwitchTo, responses={202: WorkloadSerializer})
    @action(["post"], detail=False, url_path=f"workloads/(?P<pk>{UUID})/switch")
    def switch(self, request: Request, pk: str) -> Response:
        """Restart a workload on another product. If that has no room, nothing is stopped."""
        workload = get_object_or_404(Workload.objects.visible_to(self.actor).in_full(), pk=pk)
        body = self.parse(SwitchTo)
        catalog = workload.project.cluster.products.select_related("cluster__status")
        body["product"] = named(catalog, "product", slug=body["product"])
        return self.show(switch_workload(actor=self.actor, workload=workload, **body), 202)

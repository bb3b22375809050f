import uuid
from typing import Any

import django_filters
from django.core.validators import RegexValidator
from django.db.models import QuerySet
from django.http import HttpResponse
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.reverse import reverse

from gpu.actions.scheduling.leases import extend_workload, snooze_workload
from gpu.actions.scheduling.queues import move_to_front
from gpu.actions.workloads import lifecycle
from gpu.actions.workloads.launch import launch_again, launch_workload
from gpu.api.common.base import PAGING, UUID, Resource
from gpu.api.common.fields import Input, product_named
from gpu.api.workloads import inputs, outputs
from gpu.api.workloads.filters import OwnedFilter
from gpu.api.workloads.waiting import WaitQuery, wait_of
from gpu.models import Membership, Project, Workload
from gpu.models.fields import choices
from gpu.models.projects.projects import not_hidden_from
from gpu.models.workloads.querysets import WorkloadQuerySet
from gpu.models.workloads.workloads import with_positions
from gpu.rules.states import Role, State
from gpu.rules.workloads.arrays import MAX_MEMBERS
from gpu.selectors.scheduling.estimates import stored_estimate
from gpu.selectors.workloads.lists import MAX_SEARCH_LENGTH, search_workloads
from gpu.selectors.workloads.previews import preview_launch
from gpu.selectors.workloads.privacy import is_private_notebook, manifest_yaml_for, may_read_private
from gpu.selectors.workloads.specs import LaunchRequest

_ACCEPTED = {202: outputs.WorkloadSerializer}
_WAIT_QUERY = WaitQuery()


class WorkloadFilter(OwnedFilter):
    project = django_filters.CharFilter("project__slug")
    product = django_filters.CharFilter("product__slug")
    flagged = extend_schema_field(bool)(
        django_filters.TypedChoiceFilter(
            choices=[("true", "true"), ("false", "false")], coerce="true".__eq__, method="by_flag"
        )
    )
    state = django_filters.MultipleChoiceFilter(choices=choices(State), distinct=False)
    array = django_filters.CharFilter(
        method="by_array",
        validators=[RegexValidator(rf"^({UUID}|none)\Z", "Give an array's id, or “none”.")],
        help_text="An array's id, for its members, without failed ones that have been retried. "
        "`none` leaves out the members of all arrays.",
    )
    array_index = django_filters.NumberFilter(min_value=0, max_value=MAX_MEMBERS, decimal_places=0)
    search = django_filters.CharFilter(
        method="by_words",
        max_length=MAX_SEARCH_LENGTH,
        help_text="Words to find in the name, owner, product, image, command, state or kind. "
        "`NAME=value` finds a variable, among those that you may read.",
    )

    def by_words(self, rows: WorkloadQuerySet, _: str, text: str) -> WorkloadQuerySet:
        return search_workloads(rows, self.request.parser_context["view"].actor, text)

    def by_array(self, rows: WorkloadQuerySet, _: str, array: str) -> WorkloadQuerySet:
        if array == "none":
            return rows.standalone()
        return rows.filter(array=uuid.UUID(array), is_retried=False)

    def by_flag(self, rows: QuerySet[Workload], _: str, wanted: bool) -> QuerySet[Workload]:
        # Few workloads are flagged. Without their ids, PostgreSQL would scan all workloads, newest
        # first, to find them.
        flagged = [*Workload.objects.flagged().order_by().values_list("pk", flat=True)]
        return rows.filter(pk__in=flagged) if wanted else rows.exclude(pk__in=flagged)


class Workloads(Resource[Workload]):
    """Notebooks, jobs, services and virtual machines."""

    queryset = Workload.objects.none()
    serializer_class = outputs.WorkloadSerializer
    filterset_class = WorkloadFilter
    lookup_value_regex = UUID
    ordering = "-created_at"

    def visible(self) -> WorkloadQuerySet:
        if self.action != "list":
            columns = outputs.SERIALIZED_COLUMNS if self.action == "retrieve" else ()
            return Workload.objects.visible_to(self.actor).in_full(columns)
        workloads = Workload.objects.in_full(outputs.SERIALIZED_COLUMNS).with_flags()
        if self.actor.is_operator:
            return workloads
        # Given a list of project ids, PostgreSQL reads the newest rows and does not sort all.
        projects = Project.objects.visible_to(self.actor).order_by().values_list("pk", flat=True)
        return workloads.filter(not_hidden_from(self.actor), project__in=[*projects])

    def paginate_queryset(self, queryset: Any) -> Any:
        page: Any = super().paginate_queryset(queryset)
        return with_positions(page) if self.action == "list" else page

    def show(self, row: Workload, status: int = 200) -> Response:
        if row.owner_id == self.request.user.pk:
            row.is_flagged = False  # Its owner has just been let in, so no query is needed.
        shown, is_allowed = outputs.serialize(row), may_read_private(self.actor, row)
        return Response(shown if is_allowed else outputs.without_private(shown), status)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        if self.action == "retrieve":
            self.parameters = tuple(_WAIT_QUERY.fields)
        super().initial(request, *args, **kwargs)

    def check_throttles(self, request: Request) -> None:
        # A request that waits counts once, however often it looks at the workload.
        if not wait_of(request).version:
            super().check_throttles(request)

    def list(self, request: Request) -> Response:
        """List workloads, newest first."""
        actor, page = self.actor, self.paginate_queryset(self.filter_queryset(self.get_queryset()))
        response = self.get_paginated_response(list(map(outputs.serialize, page)))
        if not actor.is_staff:
            # The same rule as `may_read_private`, with one query for the whole page.
            roles = Membership.objects.filter(user=actor.user, role=Role.ADMIN)
            administered = set(roles.values_list("project__slug", flat=True))
            response.data["results"] = [
                shown
                if shown["owner"] == str(actor) or shown["project"] in administered
                else outputs.without_private(shown)
                for shown in response.data["results"]
            ]
        return response

    @extend_schema(
        request=inputs.Launch,
        responses={201: outputs.WorkloadSerializer},
        parameters=[inputs.IDEMPOTENCY_KEY],
    )
    def create(self, request: Request) -> Response:
        """Launch a workload.

        Over quota, the answer is 409 `quota_exceeded` with the figures. Set `queue` to wait
        instead.
        """
        key = inputs.idempotency_key_of(request)
        workload = launch_workload(actor=self.actor, request=self._launch(), idempotency_key=key)
        response = self.show(workload, 201)
        response["Location"] = reverse("api-workload-detail", [workload.pk], request=request)
        return response

    @extend_schema(parameters=[WaitQuery])
    def retrieve(self, request: Request, pk: str) -> Response:
        """Show one workload: now or, with `wait`, at its next change."""
        given = request.query_params.dict()
        query = given and _WAIT_QUERY.run_validation(given)
        response = self.show(workload := self.get_object())
        if query:
            version = response.data["version"]
            wait_of(request).note(query, version=version, project_id=workload.project_id)
        return response

    @extend_schema(request=inputs.Launch, responses=outputs.PreviewSerializer)
    @action(["post"], detail=False)
    def preview(self, request: Request) -> Response:
        """Show what a launch with this body would create, checked by a dry run on the cluster."""
        preview = preview_launch(actor=self.actor, request=self._launch())
        return Response(outputs.PreviewSerializer(preview).data)

    @extend_schema(request=inputs.WorkloadChange)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Change a stopped workload."""
        workload, raw_spec = self.get_object(), self.parse(inputs.WorkloadChange, partial=True)
        product = (
            product_named(raw_spec.pop("product"), self.actor) if "product" in raw_spec else None
        )
        return self.show(
            lifecycle.edit_workload(
                actor=self.actor, workload=workload, raw_spec=raw_spec, product=product
            )
        )

    @extend_schema(request=inputs.Again, responses={201: outputs.WorkloadSerializer})
    @action(["post"], detail=True)
    def again(self, request: Request, pk: str) -> Response:
        """Launch a new workload with this one's product, pinned image and settings."""
        earlier, body = self.get_object(), self.parse(inputs.Again)
        return self.show(launch_again(actor=self.actor, earlier=earlier, **body), 201)

    @extend_schema(request=None, responses=_ACCEPTED)
    @action(["post"], detail=True)
    def release(self, request: Request, pk: str) -> Response:
        """Release a workload for good. Its GPU is freed, and a VM's disk is deleted."""
        workload = self.get_object()
        self.parse(Input)
        return self.show(lifecycle.release_workload(actor=self.actor, workload=workload), 202)

    @extend_schema(request=None, responses=_ACCEPTED)
    @action(["post"], detail=True)
    def stop(self, request: Request, pk: str) -> Response:
        """Stop a workload. Its GPU is freed, and its name and settings are kept for a restart."""
        workload = self.get_object()
        self.parse(Input)
        return self.show(lifecycle.stop_workload(actor=self.actor, workload=workload), 202)

    @extend_schema(request=inputs.Start, responses=_ACCEPTED)
    @action(["post"], detail=True)
    def start(self, request: Request, pk: str) -> Response:
        """Start a stopped workload. It is admitted as a launch would be."""
        workload, body = self.get_object(), self.parse(inputs.Start)
        return self.show(lifecycle.start_workload(actor=self.actor, workload=workload, **body), 202)

    @extend_schema(request=inputs.Extension, responses=_ACCEPTED)
    @action(["post"], detail=True)
    def extend(self, request: Request, pk: str) -> Response:
        """Extend a workload's lease, or a running job's time limit, up to the longest allowed."""
        workload, body = self.get_object(), self.parse(inputs.Extension)
        return self.show(extend_workload(actor=self.actor, workload=workload, **body), 202)

    @extend_schema(request=None, responses=_ACCEPTED)
    @action(["post"], detail=True)
    def snooze(self, request: Request, pk: str) -> Response:
        """Postpone the stop of an idle workload."""
        workload = self.get_object()
        self.parse(Input)
        return self.show(snooze_workload(actor=self.actor, workload=workload), 202)

    @extend_schema(request=None, responses=_ACCEPTED)
    @action(["post"], detail=True, url_path="move-to-front")
    def move_to_front(self, request: Request, pk: str) -> Response:
        """Move a queued workload to the front of its project's queue. For the project's admins."""
        workload = self.get_object()
        self.parse(Input)
        return self.show(move_to_front(actor=self.actor, workload=workload), 202)

    @extend_schema(responses=outputs.StartEstimateSerializer)
    @action(detail=True)
    def forecast(self, request: Request, pk: str) -> Response:
        """Show how many are waiting ahead, the expected start, and products that are free now."""
        return Response(outputs.StartEstimateSerializer(stored_estimate(self.get_object())).data)

    @extend_schema(responses=outputs.EventSerializer(many=True), filters=False)
    @action(detail=True, serializer_class=outputs.EventSerializer, ordering="id", parameters=PAGING)
    def events(self, request: Request, pk: str) -> Response:
        """List the changes of a workload's state and reason, oldest first."""
        workload = self.get_object()
        response = self.page(workload.events.all())
        if is_private_notebook(self.actor, workload):
            response.data["results"] = [each | {"detail": ""} for each in response.data["results"]]
        return response

    @extend_schema(responses=outputs.RunSerializer(many=True), filters=False)
    @action(
        detail=True,
        serializer_class=outputs.RunSerializer,
        ordering="admitted_at",
        parameters=PAGING,
    )
    def runs(self, request: Request, pk: str) -> Response:
        """List a workload's runs, one for each start, oldest first."""
        return self.page(self.get_object().runs.defer("log_tail", "log_marks"))

    @extend_schema(responses={(200, "application/yaml"): str})
    @action(detail=True)
    def manifest(self, request: Request, pk: str) -> HttpResponse:
        """Get a workload's YAML for `kubectl apply`. The portal will not manage the result."""
        yaml = manifest_yaml_for(self.actor, self.get_object())
        return HttpResponse(yaml, "application/yaml; charset=utf-8")

    def _launch(self) -> LaunchRequest:
        return inputs.launch_request_of(inputs.parse_launch(self.request.data), self.actor)

"""Serializers for the responses of the workload routes."""

import json
from functools import cache
from typing import Any

from django.utils.crypto import salted_hmac
from rest_framework import serializers

from gpu.actions.workloads.apps import app_url, public_url, route_of
from gpu.api.workloads.inputs import DefinitionFields
from gpu.models import Run, Workload, WorkloadEvent
from gpu.models.workloads.querysets import LIST_COLUMNS
from gpu.rules.scheduling.forecast import FORECAST_FIELDS
from gpu.rules.states import Kind

#: The columns that `WorkloadSerializer` reads. Columns take much of a query's time.
SERIALIZED_COLUMNS = [
    *LIST_COLUMNS,
    *("spec", "message", "detail", "created_at", "product__slug"),
    *("run__node", "run__address", "run__exit_code", "run__commit"),
    *("run__ended_at", "run__route"),
    *("project__slug", "project__namespace"),
    *("project__status__watch_error", "project__status__observed_at"),
    *("project__cluster__status__error", "project__cluster__status__observed_at"),
]
#: These move by themselves, with each heartbeat or estimate, so they are no change of a workload.
_UNVERSIONED = dict.fromkeys(["observed_at", *FORECAST_FIELDS])


class PendingStopSerializer(serializers.Serializer[Any]):
    at = serializers.DateTimeField()
    reason = serializers.CharField(
        help_text="`lease_ended`, `deadline_exceeded` (a job's time limit), `grant_ended`, `idle`, "
        "`crashing`, `sleeping`, `reserved_for_booking`, `booking_ended` or `maintenance`. "
        "New ones may be added."
    )


def _forecast_time(name: str, help_text: str) -> serializers.DateTimeField:
    return serializers.DateTimeField(
        source=f"forecast.{name}", allow_null=True, help_text=help_text
    )


class ForecastFields(serializers.Serializer[Any]):
    """For an object that has a `forecast`. Each is null unless the workload waits."""

    ahead = serializers.IntegerField(
        source="forecast.ahead", allow_null=True, help_text="How many wait before it."
    )
    expected_start = _forecast_time(
        "expected_start", "Its likely start, by how long past runs lasted. Null if it is unknown."
    )
    likely_from = _forecast_time("likely_from", "It will probably start after this.")
    likely_until = _forecast_time("likely_until", "It will probably start before this.")
    latest_start = _forecast_time(
        "latest_start", "Its start if all before it run until their leases and time limits end."
    )


class WorkloadSerializer(ForecastFields, serializers.ModelSerializer[Workload]):
    project = serializers.CharField(source="project.slug")
    product = serializers.CharField(
        source="product.slug",
        help_text="While it waits with `products` or `min_gpu_memory`: the likeliest one.",
    )
    owner = serializers.CharField(source="owner.username")
    namespace = serializers.CharField(source="project.namespace")
    reason = serializers.CharField(help_text="Stable. New ones may be added.")
    flagged = serializers.BooleanField(
        source="is_flagged", help_text="Its owner is disabled, or has left the project."
    )
    array = serializers.UUIDField(
        source="array_id", allow_null=True, help_text="The array that it is a member of."
    )
    array_index = serializers.IntegerField(allow_null=True, help_text="Its number there, from 0.")
    node = serializers.SerializerMethodField()
    address = serializers.SerializerMethodField(help_text="A running `vm`'s IP address.")
    queue_position = serializers.IntegerField(
        allow_null=True, help_text="In its project's queue, or in Kueue's. 1 is next."
    )
    expires_at = serializers.DateTimeField(
        allow_null=True, help_text="Null if it has no lease, or has not started running."
    )
    idle_since = serializers.DateTimeField(
        allow_null=True, help_text="Null if it is busy, or if that is not known."
    )
    app_url = serializers.SerializerMethodField(help_text="Null if it has no address on the web.")
    public_url = serializers.SerializerMethodField(
        help_text="Where anyone can reach a `public` service. Null until its route is ready."
    )
    route_message = serializers.SerializerMethodField(
        help_text="Why its route is not ready. Null if it is, or if it has none."
    )
    exit_code = serializers.IntegerField(source="run.exit_code", allow_null=True)
    stops_at = serializers.DateTimeField(
        source="next_stop.at",
        allow_null=True,
        help_text="When the portal is going to stop it: the earliest of its `pending_stops`.",
    )
    stop_reason = serializers.CharField(source="next_stop.reason", allow_null=True)
    pending_stops = PendingStopSerializer(
        many=True, help_text="One for each reason, a job's time limit included. Earliest first."
    )
    commit = serializers.SerializerMethodField(help_text="What its `source` was at.")
    started_at = serializers.DateTimeField(source="run.held_from", allow_null=True)
    ended_at = serializers.DateTimeField(source="run.ended_at", allow_null=True)
    stale = serializers.BooleanField(
        source="project.is_stale", help_text="The portal is out of touch with the cluster."
    )
    observed_at = serializers.DateTimeField(source="project.observed_at", allow_null=True)
    version = serializers.CharField(
        required=False,
        help_text="Send it with `wait`. It changes with any field but `observed_at`, `ahead` and "
        "the estimates of a start.",
    )

    class Meta:
        model = Workload
        fields = [
            *("id", "name", "project", "product", "owner", "flagged", "namespace"),
            *("state", "reason", "message", "detail", "finished", "stale", "observed_at"),
            *("node", "address", "exit_code", "commit", "queue_position", "array", "array_index"),
            *(
                *FORECAST_FIELDS,
                "idle_since",
                "expires_at",
                "stops_at",
                "stop_reason",
                "pending_stops",
                "app_url",
                "public_url",
                "route_message",
            ),
            *("created_at", "state_since", "started_at", "ended_at", "version"),
        ]

    def get_fields(self) -> dict[str, Any]:
        definition = DefinitionFields().get_fields()
        for name, field in definition.items():
            field.source, field.required = f"definition.{name}", True
        definition["volumes"].source = "definition.mounts"
        definition["env"] = serializers.DictField(
            source="definition.env",
            child=serializers.CharField(allow_null=True),
            help_text="The values are null, except for its owner, project admins and operators.",
        )
        return super().get_fields() | definition

    def to_representation(self, instance: Workload) -> dict[str, Any]:
        shown = super().to_representation(instance)
        text = json.dumps(shown | _UNVERSIONED, sort_keys=True)
        # With a plain hash, a reader could test guesses at the fields that are hidden from them.
        shown["version"] = salted_hmac(__name__, text, algorithm="sha256").hexdigest()[:16]
        return shown

    def get_address(self, workload: Workload) -> str | None:
        reachable = workload.is_active and workload.definition.kind == Kind.VM
        return (workload.run.address if workload.run and reachable else "") or None

    def get_commit(self, workload: Workload) -> str | None:
        return (workload.run and workload.run.commit) or None

    def get_app_url(self, workload: Workload) -> str | None:
        return app_url(workload)

    def get_public_url(self, workload: Workload) -> str | None:
        return public_url(workload)

    def get_route_message(self, workload: Workload) -> str | None:
        route = route_of(workload)
        return (route and route.message) or None

    def get_node(self, workload: Workload) -> str | None:
        return workload.node or None


#: Building the fields takes far longer than using them, and they keep nothing of a workload.
_shared_serializer = cache(WorkloadSerializer)


def serialize(workload: Workload) -> dict[str, Any]:
    return _shared_serializer().to_representation(workload)


def without_private(shown: dict[str, Any]) -> dict[str, Any]:
    """Blank the private fields of a serialised workload, for someone who may not read them."""
    hidden: dict[str, Any] = {"env": dict.fromkeys(shown["env"])}
    if shown["kind"] == Kind.NOTEBOOK:
        hidden |= {"command": None, "args": [], "detail": ""}
    return shown | hidden


class EventSerializer(serializers.ModelSerializer[WorkloadEvent]):
    reason = serializers.CharField()

    class Meta:
        model = WorkloadEvent
        fields = ["at", "state", "reason", "message", "detail"]


class RunSerializer(serializers.ModelSerializer[Run]):
    product = serializers.CharField(source="terms.slug")
    image = serializers.CharField(source="spec.image")
    upload = serializers.CharField(source="definition.upload", allow_null=True)
    commit = serializers.SerializerMethodField()
    node = serializers.SerializerMethodField()
    sample_data = serializers.BooleanField(source="is_sample")

    class Meta:
        model = Run
        fields = [
            *("id", "product", "image", "upload", "commit", "node", "exit_code", "sample_data"),
            *("admitted_at", "held_from", "held_until", "ended_at"),
        ]

    def get_commit(self, run: Run) -> str | None:
        return run.commit or None

    def get_node(self, run: Run) -> str | None:
        return run.node or None


class StartEstimateSerializer(ForecastFields):
    alternatives = serializers.ListField(
        child=serializers.CharField(), help_text="Other products that could start it now."
    )


class PreviewSerializer(ForecastFields):
    product = serializers.CharField(source="product.slug")
    objects = serializers.ListField(child=serializers.DictField())
    yaml = serializers.CharField()
    gpu_memory_mib = serializers.IntegerField()
    cpu = serializers.CharField()
    memory = serializers.CharField()
    warnings = serializers.ListField(child=serializers.CharField())
    would_wait = serializers.BooleanField()
    wait_reason = serializers.CharField(allow_null=True)
    alternatives = serializers.ListField(
        child=serializers.CharField(), source="estimate.alternatives", default=list
    )

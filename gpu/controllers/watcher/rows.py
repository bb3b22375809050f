"""The watcher's most frequent query. Django would take longer to build it than to run it."""

import json
from collections.abc import Collection, Sequence
from typing import Any, Generic, TypeVar

from django.db import connection, models

from gpu.models import Project, Run, Workload
from gpu.rules.states import HOLDING

M = TypeVar("M", bound=models.Model)


class _Columns(Generic[M]):
    """Some of a model's columns. The others are deferred, and cost a query if they are read."""

    def __init__(self, model: type[M], *names: str) -> None:
        self._model = model
        self._fields = [each for each in model._meta.concrete_fields if each.name in names]
        self._names = [each.attname for each in self._fields]
        self.sql = ", ".join(f'{model._meta.db_table}."{each.column}"' for each in self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def instance_from(self, row: Sequence[Any]) -> M:
        values = [
            json.loads(value) if isinstance(field, models.JSONField) else value
            for field, value in zip(self._fields, row, strict=True)
        ]
        return self._model.from_db(connection.alias, self._names, values)


_WORKLOAD = _Columns(
    Workload,
    *("id", "project", "product", "owner", "run", "array", "name", "kind", "spec", "disk"),
    *("generation", "ended_by", "kueue_position", "wait_until"),
    *("state", "reason", "message", "detail", "state_since"),
)
_RUN = _Columns(
    Run,
    *("id", "spec", "scheduling", "types", "uids", "lease", "route", "commit", "exit_code"),
    *("activated_at", "sealed_at", "gate_opened_at", "held_from", "running_since"),
    *("node", "pod", "address", "pods", "partial_nodes", "runtimes", "pod_history"),
    *("node_fault_at", "troubled_since", "troubled_at", "trouble_cause"),
)
_QUERY = f"""
    SELECT (SELECT json_agg(stop)::text FROM gpu_scheduledstop stop WHERE stop.run_id = gpu_run.id),
        {_WORKLOAD.sql}, {_RUN.sql}
    FROM gpu_workload JOIN gpu_run ON gpu_run.id = gpu_workload.run_id
    WHERE gpu_workload.project_id = ANY(%s::bigint[]) AND state = ANY(%s::text[])
        AND gpu_workload.run_id <> ALL(%s::uuid[])
"""


def holding_workloads(
    projects: Collection[Project], except_runs: Collection[str]
) -> dict[int, list[Workload]]:
    """Return the workloads that hold entitlement, by project, with what `track` reads of them."""
    by_id = {project.pk: project for project in projects}
    found: dict[int, list[Workload]] = {pk: [] for pk in by_id}
    with connection.cursor() as cursor:
        cursor.execute(_QUERY, [list(by_id), list(map(str, HOLDING)), list(except_runs)])
        for stops, *row in cursor.fetchall():
            workload = _WORKLOAD.instance_from(row[: len(_WORKLOAD)])
            workload.run = _RUN.instance_from(row[len(_WORKLOAD) :])
            workload.project = by_id[workload.project_id]
            workload.stop_rows = json.loads(stops or "[]")
            found[workload.project_id].append(workload)
    return found

"""Insert an array's members. The caller holds the project's lock."""

import json
from collections.abc import Sequence

from django.db import connection

from gpu.actions.workloads.admission import require_owner_may_launch, validate_and_take_volumes
from gpu.actions.workloads.arrays.progress import waiting_in
from gpu.actions.workloads.transitions import as_fields, record_events
from gpu.models import Actor, Array, Workload
from gpu.rules.refusals import NameTaken, QueueFull
from gpu.rules.workloads.arrays import MAX_QUEUED_MEMBERS, member_name
from gpu.selectors.permissions import require_unarchived
from gpu.selectors.quota.snapshots import catalog_of

#: The columns in which members differ, as SQL. The others are copied from the first member.
_OWN_COLUMNS = {
    "id": "gen_random_uuid()",
    "name": "member.name",
    "array_index": "member.index",
    # Lists are paged by this time, so no two members share it.
    "created_at": "first.created_at + (member.index - first.array_index) * interval '1 us'",
    "spec": "jsonb_set(first.spec, '{env}', (first.spec->'env') || member.variables)",
}


def check_members(actor: Actor, sample: Workload, count: int) -> None:
    """Refuse unless `count` members like `sample` may be queued, and take their volumes."""
    project = sample.project
    require_unarchived(project)
    require_owner_may_launch(sample)
    validate_and_take_volumes(actor, sample, catalog_of(project))
    queued = Workload.objects.filter(array__in=project.arrays.unfinished()).queued().count()
    if queued + count > MAX_QUEUED_MEMBERS:
        raise QueueFull(
            f"This project's arrays have {queued:,} members queued, and the most is "
            f"{MAX_QUEUED_MEMBERS:,}. Wait until some have run, or release an array.",
            limit=MAX_QUEUED_MEMBERS,
        )


def add_members(array: Array, first: Workload, indexes: Sequence[int]) -> None:
    """Queue a member for each index. `first` is an unsaved workload with the array's spec.

    PostgreSQL copies the first member's row, which holds the project's lock for a fraction of the
    time that building thousands of model instances would.
    """
    grid, status = array.grid, waiting_in(array)
    names = [member_name(array.name, index) for index in indexes]
    _require_free(array, names)
    first.array, first.array_index, first.name = array, indexes[0], names[0]
    first.spec = first.spec | {"env": first.spec["env"] | grid.variables_of(indexes[0])}
    first.is_eligible, first.has_personal_name = False, array.has_personal_name
    for field, value in as_fields(status).items():
        setattr(first, field, value)
    first.save(force_insert=True)

    others = [
        {"index": index, "name": name, "variables": grid.variables_of(index)}
        for index, name in zip(indexes[1:], names[1:], strict=True)
    ]
    table, quote = Workload._meta.db_table, connection.ops.quote_name
    columns = [str(field.column) for field in Workload._meta.concrete_fields if not field.generated]
    values = [_OWN_COLUMNS.get(column, f"first.{quote(column)}") for column in columns]
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({', '.join(map(quote, columns))}) SELECT {', '.join(values)} "
            f"FROM {table} AS first, "
            "jsonb_to_recordset(%s) AS member (index integer, name text, variables jsonb) "
            "WHERE first.id = %s",
            [json.dumps(others), first.pk],
        )
    record_events(array.members.filter(created_at__gte=first.created_at), status)


def _require_free(array: Array, names: list[str]) -> None:
    similar = array.project.workloads.unfinished().filter(array.name_scope)
    similar = similar.filter(name__startswith=array.name)
    if taken := {array.name, *names}.intersection(similar.values_list("name", flat=True)):
        raise NameTaken(
            f"{array.name_holder} a workload named {min(taken)}, and the array needs that name. "
            "Choose another name, or release that one."
        )

"""Writing and reading GPU readings.

A collection changes the current bucket of every run. To write few rows, it keeps those buckets in
packs of many runs. An hour or six hours that are over become one `Reading` for each run, and
five-minute buckets stay packed until they expire. `select_readings` reads both forms.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import EmptyResultSet
from django.db import connection, models
from django.db.models import Q, QuerySet

from gpu.models.catalog.clusters import Cluster
from gpu.models.fields import UNCHECKED
from gpu.models.sql import array_literals, sql_of
from gpu.models.usage.reading_sums import (
    MEASURED,
    SUMS_KEPT_FOR,
    SUMS_OF_READINGS,
    ClusterReadingSum,
    ProjectReadingSum,
    aggregate_of,
)
from gpu.models.usage.readings import Reading
from gpu.models.workloads.runs import Run
from gpu.rules.usage.buckets import DAY, HOUR, RETENTION, SIX_HOURS, Key, Tally

#: Runs are spread over this many packs by their ids, so that one workload's chart reads few of
#: them. Stored packs depend on it.
SHARDS = 32


class ReadingPack(models.Model):
    """The readings of many runs in one bucket. Each array has one item for each reading."""

    cluster = models.ForeignKey(Cluster, **UNCHECKED)
    width = models.PositiveSmallIntegerField()
    start = models.DateTimeField()
    shard = models.PositiveSmallIntegerField()

    project_id = ArrayField(models.BigIntegerField())
    # The rest are the columns of `Reading`.
    run_id = ArrayField(models.UUIDField())
    of_card = ArrayField(models.BooleanField())
    units = ArrayField(models.IntegerField())
    share = ArrayField(models.FloatField())
    memory_mib = ArrayField(models.FloatField())
    seconds = ArrayField(models.FloatField())
    busy_seconds = ArrayField(models.FloatField())
    peak_percent = ArrayField(models.FloatField())
    memory_seconds = ArrayField(models.FloatField())
    mib_seconds = ArrayField(models.FloatField())
    peak_mib = ArrayField(models.FloatField())
    peak_worker_mib = ArrayField(models.FloatField())

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["width", "start", "shard", "cluster"], name="one_pack_a_shard"
            )
        ]

    def __str__(self) -> str:
        return f"Pack {self.shard} from {self.start}"


_TALLIED = [field.name for field in fields(Tally)]
_COPIED = ["units", "share", "memory_mib"]
_READING = ["run_id", "of_card", *_COPIED, *_TALLIED]
_PACKED = ["project_id", *_READING]
#: The columns of a new reading, and their types.
_NEW = {
    "width": "int",
    "start": "timestamptz",
    "project_id": "bigint",
    "run_id": "uuid",
    "of_card": "bool",
    "units": "int",
    **dict.fromkeys(["share", "memory_mib", *_TALLIED], "float8"),
}


def _each(columns: Iterable[str], template: str = "{0}") -> str:
    return ", ".join(template.format(column, aggregate_of(column)) for column in columns)


def _merged(columns: Iterable[str]) -> str:
    """Return the assignments of an upsert that adds to the stored row, `old`."""
    ways = {"sum": "{0} = old.{0} + excluded.{0}", "max": "{0} = greatest(old.{0}, excluded.{0})"}
    return ", ".join(ways[aggregate_of(column)].format(column) for column in columns)


def _shard_of(run_id: str) -> str:
    return f"mod(get_byte(uuid_send({run_id}), 15), {SHARDS})"


#: SQL that selects one row for each reading, from packs.
UNPACKED = f"SELECT width, start, {_each(_PACKED, 'unnest({0}) AS {0}')}"

_ADD = f"""
WITH added AS MATERIALIZED (
    SELECT given.*, cluster_id
    FROM ({{}}) AS given ({_each(_NEW)}) JOIN gpu_project ON gpu_project.id = project_id
), summed AS (
    INSERT INTO gpu_clusterreadingsum AS old (width, start, cluster_id, of_card, {_each(MEASURED)})
    SELECT width, start, cluster_id, of_card, {SUMS_OF_READINGS} FROM added GROUP BY 1, 2, 3, 4
    ON CONFLICT (width, start, cluster_id, of_card) DO UPDATE SET {_merged(MEASURED)}
)
INSERT INTO gpu_readingpack AS old (width, start, cluster_id, shard, {_each(_PACKED)})
SELECT width, start, cluster_id, {_shard_of("run_id")}, {_each(_PACKED, "array_agg({0})")}
FROM added GROUP BY 1, 2, 3, 4
ON CONFLICT (width, start, shard, cluster_id) DO UPDATE SET ({_each(_PACKED)}) = (
    SELECT {_each(_PACKED, "array_agg(merged.{0})")} FROM (
        SELECT item.project_id, item.run_id, item.of_card, {_each(_COPIED, "max(item.{0})")},
            {_each(_TALLIED, "{1}(item.{0})")}
        FROM unnest({_each(_PACKED, "old.{0} || excluded.{0}")}) AS item ({_each(_PACKED)})
        GROUP BY 1, 2, 3
    ) AS merged ({_each(_PACKED)})
)
"""
# The shards take turns during the hour after a bucket's end, so that the writes are spread out.
_UNPACK = f"""
WITH taken AS (
    DELETE FROM gpu_readingpack WHERE id IN (
        SELECT id FROM gpu_readingpack
        WHERE width IN ({HOUR}, {SIX_HOURS})
            AND start + make_interval(secs => width + shard * {HOUR} / {SHARDS}) <= %(now)s
        FOR UPDATE SKIP LOCKED
    )
    RETURNING *
), moved AS MATERIALIZED (
    {UNPACKED} FROM taken
), summed AS (
    INSERT INTO gpu_projectreadingsum AS old (width, start, project_id, {_each(MEASURED)})
    SELECT sum_width, date_bin(make_interval(secs => sum_width), start, 'epoch'), project_id,
        {SUMS_OF_READINGS}
    FROM moved
    JOIN (VALUES ({HOUR}, {HOUR}), ({SIX_HOURS}, {SIX_HOURS}), ({SIX_HOURS}, {DAY}))
        AS widths (width, sum_width) USING (width)
    WHERE NOT of_card AND start >= %(sums_since)s
    GROUP BY 1, 2, 3
    ON CONFLICT (width, start, project_id) DO UPDATE SET {_merged(MEASURED)}
)
INSERT INTO gpu_reading AS old (width, start, {_each(_READING)})
SELECT width, start, {_each(_READING)} FROM moved
ON CONFLICT (run_id, width, start, of_card) DO UPDATE SET {_merged(_TALLIED)}
"""
# OFFSET makes PostgreSQL look up each run, where it would often scan every reading of the width.
# It can also expect one run where there are hundreds, and would then unpack the packs once for
# each. So `packed` is materialised, and IS TRUE makes its condition a lookup in a hash table.
_READINGS = f"""
WITH runs AS MATERIALIZED ({{runs}}), packed AS MATERIALIZED (
    SELECT * FROM (
        {UNPACKED} FROM gpu_readingpack
        WHERE {{buckets}} AND shard = ANY(ARRAY(SELECT DISTINCT {_shard_of("id")} FROM runs))
    ) AS items
    WHERE (run_id IN (SELECT id FROM runs)) IS TRUE
), readings AS NOT MATERIALIZED (
    SELECT runs.*, start, {_each(_READING)}
    FROM runs, LATERAL (
        SELECT * FROM gpu_reading WHERE run_id = runs.id AND {{buckets}} AND {{where}} OFFSET 0
    ) AS unpacked
    UNION ALL
    SELECT runs.*, start, {_each(_READING)}
    FROM runs JOIN packed ON run_id = runs.id AND {{where}}
)
"""


def add_readings(tallies: Iterable[tuple[Run, Mapping[Key, Tally]]]) -> None:
    """Add the tallies to the stored buckets, creating the missing ones, in one statement."""
    rows = []
    for run, buckets in tallies:
        held = run.definition.units, run.terms["compute_percent"] / 100, run.terms["memory_mib"]
        for (width, start, of_card), tally in buckets.items():
            key = width, datetime.fromtimestamp(start, UTC), run.project_id, run.pk, of_card
            rows.append((*key, *held, *(float(getattr(tally, name)) for name in _TALLIED)))
    if rows:
        arrays = ", ".join(f"%s::{kind}[]" for kind in _NEW.values())
        add_selected_readings(f"SELECT * FROM unnest({arrays})", array_literals(rows))


def add_selected_readings(select: str, parameters: Any) -> None:
    """Add the readings that a query selects, with the columns of `_NEW` in that order."""
    with connection.cursor() as cursor:
        cursor.execute(_ADD.format(select), parameters)


def unpack_readings(now: datetime) -> None:
    """Turn the packs that are due into `Reading`s. No query's result is changed by this."""
    with connection.cursor() as cursor:
        cursor.execute(_UNPACK, {"now": now, "sums_since": now - SUMS_KEPT_FOR})


def prune_readings(now: datetime) -> None:
    expired = Q()
    for width, kept in RETENTION.items():
        expired |= Q(width=width, start__lt=now - kept - timedelta(seconds=width))
    for model in (Reading, ReadingPack):
        model.objects.filter(expired).delete()
    expired |= Q(width__in=[SIX_HOURS, DAY], start__lt=now - SUMS_KEPT_FOR)
    for sums in (ClusterReadingSum, ProjectReadingSum):
        sums.objects.filter(expired).delete()


def select_readings(
    select: str,
    runs: QuerySet[Run, Any],
    width: int,
    during: Sequence[datetime] = (),
    where: str = "true",
) -> list[tuple[Any, ...]]:
    """Run a SELECT on the table `readings`, of the buckets that start `during` two times, or all.

    The table has the columns of `Reading`, and the values that `runs` selects, which include `id`.
    `where` is a condition on those. A bucket has two rows if it is partly packed.
    """
    try:
        chosen, given = sql_of(runs)
    except EmptyResultSet:
        return []
    buckets = f"width = {width:d}" + (" AND start >= %s AND start < %s" if during else "")
    with connection.cursor() as cursor:
        readings = _READINGS.format(runs=chosen, buckets=buckets, where=where)
        cursor.execute(readings + select, [*given, *during, *during])
        return list(cursor.fetchall())

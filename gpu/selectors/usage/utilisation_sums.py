"""The sums for a utilisation history. PostgreSQL computes them, to avoid a row for each run."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import F, Q, QuerySet

from gpu.models import ClusterReadingSum, ProjectReadingSum, ReadingPack, Run
from gpu.models.sql import sql_of
from gpu.models.usage.reading_packs import UNPACKED, select_readings
from gpu.models.usage.reading_sums import MEASURED, SUMS_OF_READINGS, aggregate_of
from gpu.rules.usage.buckets import SIX_HOURS, widest_buckets

_OF_RUNS = f"""
SELECT part, start, of_card, {SUMS_OF_READINGS} FROM readings
GROUP BY GROUPING SETS ((part, of_card), (start, of_card))
"""
_SUMS_OF_SUMS = ", ".join(f"{aggregate_of(name)}({name})" for name in MEASURED)
_OF_CLUSTERS = f"""
SELECT NULL, start, of_card, {_SUMS_OF_SUMS} FROM ({{steps}}) AS steps GROUP BY start, of_card
UNION ALL
SELECT project_id, NULL, false, {_SUMS_OF_SUMS} FROM (
    SELECT project_id, {", ".join(MEASURED)} FROM ({{projects}}) AS summed
    UNION ALL
    SELECT project_id, {", ".join(MEASURED.values())}
    FROM ({UNPACKED} FROM ({{packs}}) AS packs) AS packed WHERE NOT of_card
) AS parts GROUP BY project_id
"""
# Each run is two changes in allocation, its start and its end, however many buckets it spans. The
# times are whole microseconds from the period's start, and the amounts are exact decimals, so the
# two cancel with no rounding error. Decimals are slow, so runs of one size are first added up.
_HELD = """
WITH period AS NOT MATERIALIZED (
    SELECT %s::timestamptz AS start, %s::timestamptz AS finish, %s::bigint AS width
), sized AS MATERIALIZED (
    SELECT part, is_sample, (spec->'gpus')::int * (spec->'workers')::int AS units,
        (terms->'compute_percent')::int AS percent, (terms->'memory_mib')::int AS mib,
        (date_part('epoch', greatest(held_from, start) - start) * 1000000)::bigint AS since,
        (date_part('epoch', least(held_until, finish) - start) * 1000000)::bigint AS until
    FROM ({runs}) AS runs, period
), edges AS (
    SELECT percent, mib, units, since AS at FROM sized
    UNION ALL
    SELECT percent, mib, -units, greatest(since, until) FROM sized
), changes AS (
    SELECT NULL AS part, at / (width * 1000000) * width AS bucket, false AS is_sample, percent, mib,
        sum(units) AS units, sum(units * at) * 0.000001 AS timed
    FROM edges, period GROUP BY bucket, percent, mib
    UNION ALL
    SELECT part, NULL, bool_or(is_sample), percent, mib,
        0, sum(units * least(since - until, 0)) * 0.000001
    FROM sized WHERE units > 0 GROUP BY part, percent, mib
)
SELECT part, bucket, bool_or(is_sample), sum(units * percent) * 0.01, sum(units * mib), sum(units),
    sum(timed * percent) * 0.01, sum(timed * mib), sum(timed)
FROM changes GROUP BY part, bucket
"""

#: Six sums for one bucket: the net change in cards, MiB and units, and then the same three with
#: each change multiplied by its time. Times and buckets count seconds from the period's start.
Change = Sequence[Decimal]


@dataclass(frozen=True)
class HistoryQuery:
    runs: QuerySet[Run]
    #: The lookup path from `Run` to group the totals by. Each value is called a part.
    by: str
    start: datetime
    end: datetime
    width: int


class HeldTotals(NamedTuple):
    """What was allocated, in card-seconds and MiB-seconds."""

    cards: Decimal
    memory: Decimal
    has_samples: bool


def measured_in(query: HistoryQuery) -> list[Any]:
    """Return rows of (part, bucket start, of_card, *MEASURED). Part or start is None."""
    runs = query.runs.values("id", part=F(query.by))
    return select_readings(_OF_RUNS, runs, query.width, (query.start, query.end))


def measured_on(clusters: Collection[int], query: HistoryQuery) -> list[Any]:
    """The same for all the runs of some clusters, by project and up to now, from stored sums."""
    of_sums = of_packs = Q()
    period = int(query.start.timestamp()), math.ceil(query.end.timestamp())
    for width, *bounds in widest_buckets(*period, query.width):
        since, until = (datetime.fromtimestamp(bound, UTC) for bound in bounds)
        of_sums |= Q(width=width, start__gte=since, start__lt=until)
        of_packs |= Q(width=min(width, SIX_HOURS), start__gte=since, start__lt=until)
    steps = ClusterReadingSum.objects.filter(
        cluster__in=clusters, width=query.width, start__gte=query.start, start__lt=query.end
    )
    projects = ProjectReadingSum.objects.filter(of_sums, project__cluster__in=clusters)
    packs = ReadingPack.objects.filter(of_packs, cluster__in=clusters)
    return _select(_OF_CLUSTERS, steps=steps, projects=projects, packs=packs)


def held_in(query: HistoryQuery) -> tuple[dict[int, Change], dict[Any, HeldTotals]]:
    """Return the changes in allocation by bucket, and the totals by part."""
    columns = ["is_sample", "spec", "terms", "held_from", "held_until"]
    runs = query.runs.values(*columns, part=F(query.by))
    rows = _select(_HELD, query.start, query.end, query.width, runs=runs)
    changes, parts = {}, {}
    for part, bucket, has_samples, *sums in rows:
        if bucket is None:
            parts[part] = HeldTotals(-sums[3], -sums[4], has_samples)
        else:
            changes[bucket] = sums
    return changes, parts


def accumulate(changes: Mapping[int, Change], buckets: int, width: int) -> Iterator[list[Decimal]]:
    """The card-seconds, MiB-seconds and unit-seconds of each bucket in turn."""
    levels = [Decimal()] * 3
    for bucket in range(0, buckets * width, width):
        change = changes.get(bucket, [Decimal()] * 6)
        yield [levels[n] * width + change[n] * (bucket + width) - change[n + 3] for n in range(3)]
        levels = [levels[n] + change[n] for n in range(3)]


def _select(statement: str, *values: object, **tables: QuerySet[Any, Any]) -> list[Any]:
    """Run a statement that has its own parameters first, and then the named querysets in order."""
    try:
        compiled = {name: sql_of(rows) for name, rows in tables.items()}
    except EmptyResultSet:
        return []
    parameters: list[Any] = [*values, *(each for _, given in compiled.values() for each in given)]
    with connection.cursor() as cursor:
        cursor.execute(statement.format(**{n: sql for n, (sql, _) in compiled.items()}), parameters)
        return list(cursor.fetchall())

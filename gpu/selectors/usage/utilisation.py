"""Allocated GPU time compared with measured use, over a period.

The allocation comes from the runs and not from metrics, so it has no gaps.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from django.db.models import Max, Min, Q, QuerySet
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from gpu.models.usage.reading_sums import MEASURED
from gpu.models.workloads.runs import Run
from gpu.models.workloads.workloads import Workload
from gpu.rules.usage.buckets import FIVE_MINUTES, HOUR, RETENTION, SIX_HOURS, overlaps
from gpu.selectors.usage.utilisation_sums import (
    HistoryQuery,
    accumulate,
    held_in,
    measured_in,
    measured_on,
)


@dataclass(frozen=True)
class Period:
    key: str
    label: str
    length: timedelta
    width: int


PERIODS = {
    period.key: period
    for period in [
        Period("1h", "1 hour", timedelta(hours=1), FIVE_MINUTES),
        Period("6h", "6 hours", timedelta(hours=6), FIVE_MINUTES),
        Period("24h", "24 hours", timedelta(days=1), HOUR),
        Period("7d", "7 days", timedelta(days=7), HOUR),
        Period("30d", "30 days", timedelta(days=30), SIX_HOURS),
    ]
}
DEFAULT_PERIOD = PERIODS["7d"]


@dataclass
class UtilisationSums:
    """Totals in GPU-seconds, where a share counts as its fraction of a card, and in MiB-seconds."""

    held: float = 0
    measured: float = 0
    used: float = 0
    memory_held: float = 0
    memory_measured: float = 0
    memory_used: float = 0
    #: Counting each GPU or share as one: the seconds held, and the seconds with known memory.
    unit_time: float = 0
    memory_time: float = 0
    peak_percent: float = 0
    peak_mib: float = 0

    def add(self, other: "UtilisationSums") -> None:
        for name in _SUMMED:
            ours, theirs = getattr(self, name), getattr(other, name)
            setattr(self, name, max(ours, theirs) if name.startswith("peak") else ours + theirs)

    @property
    def percent(self) -> float | None:
        return 100 * self.used / self.measured if self.measured else None

    @property
    def mib(self) -> float | None:
        """The mean for one GPU."""
        return self.memory_used / self.memory_time if self.memory_time else None

    @property
    def unknown(self) -> float:
        return max(0, self.held - self.measured)


_SUMMED = [each.name for each in fields(UtilisationSums)]


@dataclass
class UtilisationStep:
    start: datetime
    seconds: float
    #: The measurements of the workloads themselves.
    own: UtilisationSums = field(default_factory=UtilisationSums)
    #: The measurements of whole shared cards. They are shown only for a single workload.
    card: UtilisationSums = field(default_factory=UtilisationSums)


@dataclass(frozen=True)
class UtilisationHistory:
    period: Period
    width: int
    steps: list[UtilisationStep]
    has_samples: bool
    #: The totals for each value of `by`, such as each project.
    parts: dict[Any, UtilisationSums]

    @property
    def start(self) -> datetime:
        return self.steps[0].start

    @property
    def end(self) -> datetime:
        return self.steps[-1].start + timedelta(seconds=self.steps[-1].seconds)

    @property
    def total(self) -> UtilisationSums:
        total = UtilisationSums()
        for step in self.steps:
            total.add(step.own)
        return total

    @property
    def has_card_figures(self) -> bool:
        return any(step.card.measured for step in self.steps)


def history_of(runs: QuerySet[Run], period: Period, by: str) -> UtilisationHistory:
    """Return the history of `runs`, with totals grouped by `by`, a lookup path from `Run`.

    The measurements of a whole shared card belong to no single run, so no total includes them.
    """
    return _history(runs, period, timezone.now(), by)


def history_of_clusters(clusters: Collection[int], period: Period) -> UtilisationHistory:
    """Return the history of all the runs on these clusters, with totals by project id."""
    runs = Run.objects.filter(project__cluster__in=clusters)
    return _history(runs, period, timezone.now(), "project", partial(measured_on, clusters))


def history_of_workload(workload: Workload, period: Period | None = None) -> UtilisationHistory:
    """Return the workload's history, up to when it last held a GPU.

    The default period is the shortest that includes its first run, or else the longest.
    """
    now, runs = timezone.now(), workload.runs.all()
    held = runs.exclude(held_from=None).aggregate(
        first=Min("held_from"), last=Max(Coalesce("held_until", Now()))
    )
    end = now if workload.is_holding else min(held["last"] or now, now)
    life = end - (held["first"] or end)
    fitting = (p for p in PERIODS.values() if life + timedelta(seconds=p.width) <= p.length)
    return _history(runs, period or next(fitting, PERIODS["30d"]), end, None)


def _history(
    runs: QuerySet[Run],
    period: Period,
    end: datetime,
    by: str | None,
    measure: Callable[[HistoryQuery], list[Any]] = measured_in,
) -> UtilisationHistory:
    age = timezone.now() - (end - period.length)
    kept = (width for width in RETENTION if width >= period.width and age <= RETENTION[width])
    width, until = next(kept, SIX_HOURS), end.timestamp()
    since = min((end - period.length).timestamp() // width + 1, (until - 1) // width) * width
    steps = {
        start: UtilisationStep(datetime.fromtimestamp(start, UTC), seconds)
        for start, seconds in overlaps(since, until, width)
    }
    first = datetime.fromtimestamp(since, UTC)
    runs = runs.filter(Q(held_until=None) | Q(held_until__gt=first), held_from__lt=end).order_by()
    parts: dict[Any, UtilisationSums] = defaultdict(UtilisationSums)
    query = HistoryQuery(runs, by or "workload", first, end, width)

    changes, totals = held_in(query)
    for part, held in totals.items():
        parts[part].held, parts[part].memory_held = float(held.cards), float(held.memory)
    for step, amounts in zip(steps.values(), accumulate(changes, len(steps), width), strict=True):
        step.own.held, step.own.memory_held, step.own.unit_time = map(float, amounts)
    for part, start, of_card, *figures in measure(query):
        sums = UtilisationSums(**dict(zip(MEASURED, figures, strict=True)))
        if start:
            step = steps[int(start.timestamp())]
            (step.card if of_card else step.own).add(sums)
        elif not of_card:
            parts[part].add(sums)
    has_samples = any(held.has_samples for held in totals.values())
    return UtilisationHistory(
        period, width, list(steps.values()), has_samples, dict(parts) if by else {}
    )

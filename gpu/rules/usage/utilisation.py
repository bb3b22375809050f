"""Tracking whether a run's GPUs are idle, and since when. An unmeasured GPU is never idle."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gpu.rules.usage.readings import MeasuredSpan

IDLE_PERCENT = 3
#: Three samples at dcgm-exporter's default interval.
LONGEST_GAP = timedelta(seconds=90)
#: While nothing else changes, a run's `measured_at` is saved once in this many seconds. With the
#: longest interval and gap that a source allows, it is then still recent enough for `Idleness`.
SAVE_EVERY = 8 * 60


@dataclass(frozen=True)
class QuietPeriod:
    #: The last time at which every GPU of the run had a valid reading.
    measured_at: datetime | None = None
    #: The start of the unbroken stretch, up to `measured_at`, in which all of them were idle.
    quiet_since: datetime | None = None


def apply_reading(
    before: QuietPeriod,
    at: datetime,
    percent: float | None,
    *,
    of_card: bool = False,
    idle_percent: float = IDLE_PERCENT,
    longest_gap: timedelta = LONGEST_GAP,
) -> QuietPeriod:
    """Return the quiet period after one more reading.

    `percent` is the load of the run's busiest GPU, or None if any of its GPUs has no reading. With
    `of_card`, it is the load of a shared card. An idle card proves that all of its shares are idle,
    but a busy card does not show which share is busy.
    """
    if percent is not None and 0 <= percent <= idle_percent:
        unbroken = before.measured_at is not None and at - before.measured_at <= longest_gap
        return QuietPeriod(at, (before.quiet_since if unbroken else None) or at)
    is_busy = percent is not None and percent > idle_percent and not of_card
    return QuietPeriod(at if is_busy else before.measured_at, None)


def apply_spans(
    quiet: QuietPeriod, spans: Iterable[MeasuredSpan], idle_percent: float, longest_gap: timedelta
) -> QuietPeriod:
    """Return the quiet period after applying `apply_reading` to each span."""
    for span in spans:
        at, percent = (span.load.at, span.load.peak) if span.load else (span.start, None)
        quiet = apply_reading(
            quiet,
            datetime.fromtimestamp(at, UTC),
            percent,
            of_card=span.of_card,
            idle_percent=idle_percent,
            longest_gap=longest_gap,
        )
    return quiet


def resume(saved: QuietPeriod, collected_until: datetime) -> QuietPeriod:
    """Return the quiet period at the end of the last collection.

    The saved `measured_at` can be old. But a collection saves any end of a quiet period, so a run
    that is still quiet was measured throughout.
    """
    if not (saved.quiet_since and saved.measured_at):
        return saved
    return QuietPeriod(max(saved.measured_at, collected_until), saved.quiet_since)


def needs_saving(
    saved: QuietPeriod, quiet: QuietPeriod, offset: int, reclaim_at: datetime | None
) -> bool:
    """Return False if only `measured_at` has moved on, and it can wait.

    An old `measured_at` can only hold an idle stop back, so it is saved once a stop waits for it.
    `offset` is any number that differs between runs, so that they are not all saved at once.
    """
    before, after = saved.measured_at, quiet.measured_at
    if saved.quiet_since != quiet.quiet_since or before is None or after is None:
        return saved != quiet
    turns = {(at.timestamp() + offset % SAVE_EVERY) // SAVE_EVERY for at in (before, after)}
    return len(turns) > 1 or (reclaim_at is not None and before < reclaim_at <= after)

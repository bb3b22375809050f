"""Summing measurements into time buckets of three widths.

A bucket holds only sums and peaks, so new data can be merged in without reading the bucket.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

from gpu.rules.usage.readings import MeasuredSpan

FIVE_MINUTES, HOUR, SIX_HOURS = 300, 3600, 6 * 3600
#: Only projects' sums are also kept by the day.
DAY = 24 * 3600
#: How long the buckets of each width are kept.
RETENTION = {
    FIVE_MINUTES: timedelta(days=1),
    HOUR: timedelta(days=31),
    SIX_HOURS: timedelta(days=400),
}


@dataclass
class Tally:
    """One run's totals for one bucket. Each sum integrates the mean of the run's GPUs over time."""

    #: The seconds for which the load was known, and the same seconds weighted by the load.
    seconds: float = 0
    busy_seconds: float = 0
    peak_percent: float = 0
    #: The seconds for which memory use was known.
    memory_seconds: float = 0
    mib_seconds: float = 0
    #: The peak memory of one GPU, and of all the GPUs of one worker together.
    peak_mib: float = 0
    peak_worker_mib: float = 0

    def add(self, other: "Tally") -> None:
        self.seconds += other.seconds
        self.busy_seconds += other.busy_seconds
        self.memory_seconds += other.memory_seconds
        self.mib_seconds += other.mib_seconds
        self.peak_percent = max(self.peak_percent, other.peak_percent)
        self.peak_mib = max(self.peak_mib, other.peak_mib)
        self.peak_worker_mib = max(self.peak_worker_mib, other.peak_worker_mib)


#: A bucket's width and start, and whether its values describe a whole shared card.
Key = tuple[int, int, bool]


def tally(
    spans: Iterable[MeasuredSpan], widths: Collection[int] = tuple(RETENTION)
) -> dict[Key, Tally]:
    """Sum the spans into buckets of each width. Each width must be a multiple of the smallest."""
    buckets: dict[Key, Tally] = defaultdict(Tally)
    for (start, of_card), part in _tally(spans, min(widths)).items():
        for width in widths:
            buckets[width, start // width * width, of_card].add(part)
    return buckets


def _tally(spans: Iterable[MeasuredSpan], width: int) -> dict[tuple[int, bool], Tally]:
    buckets: dict[tuple[int, bool], Tally] = defaultdict(Tally)
    for span in spans:
        if span.load is None:
            continue
        for start, seconds in overlaps(span.start, span.end, width):
            bucket = buckets[start, span.of_card]
            bucket.seconds += seconds
            bucket.busy_seconds += seconds * (span.load.mean / 100)
            bucket.peak_percent = max(bucket.peak_percent, span.load.peak)
            if memory := span.memory:
                bucket.memory_seconds += seconds
                bucket.mib_seconds += seconds * memory.mean
                bucket.peak_mib = max(bucket.peak_mib, memory.peak)
                bucket.peak_worker_mib = max(bucket.peak_worker_mib, memory.peak_of_a_worker)
    return buckets


def overlaps(start: float, end: float, width: int) -> Iterator[tuple[int, float]]:
    """Yield the start of each bucket that the interval overlaps, and the seconds of overlap."""
    bucket = int(start // width * width)
    while bucket < end and start < end:
        yield bucket, min(end, bucket + width) - max(start, bucket)
        bucket += width


def widest_buckets(since: int, until: int, width: int) -> Iterator[tuple[int, int, int]]:
    """Cover the time from a bucket of this width until now with as few buckets as possible.

    Yield each width, with the range in which its buckets start. The last bucket can end after
    `until`, so there must be no readings later than that.
    """
    widths = [each for each in (*RETENTION, DAY) if each >= width]
    for narrow, wide in pairwise(widths):
        boundary = -(-since // wide) * wide
        yield narrow, since, min(boundary, until)
        since = boundary
    yield DAY, since, until

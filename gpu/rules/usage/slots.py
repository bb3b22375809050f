"""Cutting a report's time into slots, in each of which the month and every price stay the same."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import groupby, pairwise
from typing import Self

from gpu.rules.usage.periods import month_of, months_between

#: From the first time, up to but not including the second.
TimeRange = tuple[datetime, datetime]


@dataclass(frozen=True)
class Slots:
    #: The start of each slot, and then the end of the last.
    edges: list[datetime]
    price_changes: Collection[datetime]
    zone: tzinfo

    @classmethod
    def between(
        cls, start: datetime, end: datetime, price_changes: Collection[datetime], zone: tzinfo
    ) -> Self:
        cuts = [*price_changes, *(month.start for month in months_between(start, end, zone))]
        edges = sorted({start, end, *(at for at in cuts if start < at < end)})
        return cls(edges, frozenset(price_changes), zone)

    def __iter__(self) -> Iterator[TimeRange]:
        return pairwise(self.edges)

    def has_within_one(self, since: datetime, until: datetime) -> bool:
        following = bisect_right(self.edges, since)
        return 0 < following < len(self.edges) and until <= self.edges[following]

    def cut_at(self, ranges: Collection[TimeRange]) -> Self:
        edges = sorted({*self.edges, *(at for each in ranges for at in each)})
        return type(self)(edges, self.price_changes, self.zone)

    def apart_from(self, slots: Collection[TimeRange]) -> Iterator[TimeRange]:
        """Yield the time of all the other slots, with those that touch joined together."""
        for is_left_out, touching in groupby(self, lambda slot: slot in slots):
            if not is_left_out:
                others = list(touching)
                yield others[0][0], others[-1][1]

    @property
    def months(self) -> list[str]:
        return [f"{month_of(since, self.zone).first:%Y-%m}" for since, _ in self]

    def first_alike(self, *, by_month: bool) -> list[int]:
        """For each slot, the number of the first with the same prices and, if asked, month.

        Slots are numbered from 1, as PostgreSQL's arrays are.
        """
        firsts, months = [1], self.months
        for index, since in enumerate(self.edges[1:-1], 1):
            is_new = since in self.price_changes or (
                by_month and months[index] != months[index - 1]
            )
            firsts.append(index + 1 if is_new else firsts[-1])
        return firsts

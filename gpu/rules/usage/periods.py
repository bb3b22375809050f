"""Days and months in the accounting time zone. Their bounds are UTC, where subtraction is exact."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from gpu.rules.refusals import BadValue, Problems

_YEAR = "2[0-9]{3}"


@dataclass(frozen=True)
class Days:
    """From the start of one day to the end of another."""

    first: date
    last: date
    zone: tzinfo

    @property
    def start(self) -> datetime:
        return _midnight(self.first, self.zone)

    @property
    def end(self) -> datetime:
        return _midnight(self.last + timedelta(days=1), self.zone)


def start_of_day(moment: datetime, zone: tzinfo) -> datetime:
    return _midnight(moment.astimezone(zone).date(), zone)


def month_of(moment: datetime, zone: tzinfo) -> Days:
    return month_with(moment.astimezone(zone).date(), zone)


def month_with(day: date, zone: tzinfo) -> Days:
    following = (day.replace(day=28) + timedelta(days=4)).replace(day=1)
    return Days(day.replace(day=1), following - timedelta(days=1), zone)


def months_between(start: datetime, end: datetime, zone: tzinfo) -> list[Days]:
    months = [month_of(start, zone)]
    while months[-1].end < end:
        months.append(month_with(months[-1].last + timedelta(days=1), zone))
    return months


def parse_month(text: str, zone: tzinfo) -> Days:
    if not re.fullmatch(f"{_YEAR}-(0[1-9]|1[0-2])", text):
        raise BadValue("Give a year and a month, as in 2027-03.")
    return month_with(date.fromisoformat(f"{text}-01"), zone)


def parse_days(first: str, last: str, default: Days) -> Days:
    """Parse a range of days. Raise `Invalid`, with the errors under `from` and `to`."""
    problems, days = Problems(), {"from": default.first, "to": default.last}
    for field, text in {"from": first, "to": last}.items():
        with problems.on(field):
            days[field] = _parse_day(text.strip()) if text else days[field]
    if not problems and days["to"] < days["from"]:
        problems["to"] = "The last day cannot be before the first."
    problems.refuse()
    return Days(days["from"], days["to"], default.zone)


def _parse_day(text: str) -> date:
    if not re.fullmatch(f"{_YEAR}-[0-9]{{2}}-[0-9]{{2}}", text):
        raise BadValue("Give a day with its year first, as in 2027-03-04.")
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise BadValue(f"There is no such day as {text}.") from None


def _midnight(day: date, zone: tzinfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)

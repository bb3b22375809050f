"""The states and limits of a booking, and the refusal of one that cannot be kept."""

from datetime import datetime, timedelta
from enum import StrEnum

from gpu.rules.refusals import Problems, Refusal
from gpu.rules.scheduling.calendars import BookedPeriod, Calendar
from gpu.rules.text.durations import in_utc

MAX_LENGTH = timedelta(days=90)
#: How far ahead a booking or a maintenance window can start.
MAX_AHEAD = timedelta(days=366)
#: The most bookings that one project can have requested or confirmed.
MAX_OPEN = 100
#: The most of those that one member who is not an admin can have waiting to be confirmed.
MAX_REQUESTED_BY_MEMBER = 20
#: A start may be this far in the past, so that "now" is still accepted when a form arrives.
_JUST_NOW = timedelta(minutes=10)


class BookingState(StrEnum):
    REQUESTED = "requested"
    CONFIRMED = "confirmed"
    CANCELLED = "cancelled"
    ENDED = "ended"


OPEN = (BookingState.REQUESTED, BookingState.CONFIRMED)


class CapacityUnavailable(Refusal):
    code = "capacity_unavailable"


def check_times(
    starts_at: datetime, ends_at: datetime, now: datetime, problems: Problems, *, is_new: bool
) -> None:
    if starts_at < now - (_JUST_NOW if is_new else MAX_LENGTH):
        problems["starts_at"] = "This is in the past."
    elif starts_at > now + MAX_AHEAD:
        problems["starts_at"] = "It has to start within a year."
    elif ends_at <= starts_at:
        problems["ends_at"] = "The end must come after the start."
    elif ends_at <= now:
        problems["ends_at"] = "This is in the past."
    elif ends_at - starts_at > MAX_LENGTH:
        problems["ends_at"] = f"It can last for at most {MAX_LENGTH.days} days."


def require_room(calendar: Calendar, wanted: BookedPeriod, product: str, contact: str) -> None:
    """Refuse a booking unless its GPUs will be free without stopping anyone who was not told."""
    room = max(calendar.room_between(wanted.starts_at, wanted.ends_at), 0)
    if wanted.count <= room:
        return
    total, length = sum(calendar.totals.values()), wanted.ends_at - wanted.starts_at
    start = calendar.next_available(wanted.count, wanted.starts_at, length)
    if start and start <= calendar.now + MAX_AHEAD:
        advice = f"The next start that would work is {in_utc(next_minute(start))}."
    elif wanted.count > total:
        start, advice = None, f"The cluster has {total} in service."
    else:
        start = None
        advice = (
            "No later time would work either, because the rest are held by workloads that have no "
            f"lease or time limit, or are stuck. Book fewer, or ask {contact}."
        )
    raise CapacityUnavailable(
        f"{room} of {product} can be booked for that whole time, and this needs {wanted.count}. "
        f"{advice}",
        available=room,
        requested=wanted.count,
        # As text, because JSON would otherwise round it down to a time that does not work.
        next_available=start and exactly(start),
    )


def next_minute(moment: datetime) -> datetime:
    """Round up, since messages and forms show whole minutes."""
    whole = moment.replace(second=0, microsecond=0)
    return whole if whole == moment else whole + timedelta(minutes=1)


def exactly(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")

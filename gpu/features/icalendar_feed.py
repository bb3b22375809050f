"""Bookings and maintenance windows as an iCalendar feed, and the key with which an app reads it."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac

from gpu.models import Booking, Installation, MaintenanceWindow, Project, User
from gpu.rules.notifications.notices import one_line
from gpu.rules.scheduling.bookings import BookingState

MEDIA_TYPE = "text/calendar; charset=utf-8"
#: A feed has the events that ended this recently, and at most so many of each kind.
_PAST, _MOST = timedelta(days=30), 1000
_COLUMNS = [
    *("count", "starts_at", "ends_at", "note", "state", "confirmed_at"),
    *("project__slug", "project__name", "product__name"),
]


class _Event(NamedTuple):
    row: Booking | MaintenanceWindow
    summary: str
    description: str
    status: str
    url: str = ""


def feed_of(name: str, bookings: QuerySet[Booking], windows: QuerySet[MaintenanceWindow]) -> bytes:
    """Return the feed. The library only escapes and folds, because its `Event` is slow."""
    # Imported here, because it is slow to load and few requests need it.
    from icalendar import vText
    from icalendar.parser import Contentline, Contentlines

    def text(value: str) -> str:
        return vText(one_line(value, 1000)).to_ical().decode()

    now, installation = _in_utc(timezone.now()), Installation.label()
    lines = [
        "BEGIN:VCALENDAR",
        "VERSION:2.0",
        "PRODID:-//GPU Portal//Bookings//EN",
        f"X-WR-CALNAME:{one_line(name)}",
    ]
    for event in (*_of_bookings(bookings), *_of_windows(windows)):
        row = event.row
        lines += [
            "BEGIN:VEVENT",
            f"SUMMARY:{text(event.summary)}",
            f"DTSTART:{_in_utc(row.starts_at)}",
            f"DTEND:{_in_utc(row.ends_at)}",
            f"DTSTAMP:{now}",
            f"UID:{row._meta.model_name}-{row.pk}@{installation}",
            f"DESCRIPTION:{text(event.description)}",
            f"STATUS:{event.status}",
            *([f"URL:{event.url}"] if event.url else []),
            "END:VEVENT",
        ]
    feed: Any = Contentlines(map(Contentline, [*lines, "END:VCALENDAR"]))
    return bytes(feed.to_ical())


def _in_utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%SZ}"


def _of_bookings(bookings: QuerySet[Booking]) -> Iterator[_Event]:
    recent = bookings.filter(ends_at__gte=timezone.now() - _PAST).order_by("-pk")
    shown = recent.select_related(None).select_related("project", "product").only(*_COLUMNS)
    for booking in shown[:_MOST]:
        status = "TENTATIVE" if booking.is_open else "CANCELLED"
        if booking.confirmed_at and booking.state != BookingState.CANCELLED:
            status = "CONFIRMED"
        yield _Event(
            booking,
            summary=f"{booking.count} of {booking.product.name} for {booking.project.name}",
            description=f"Booking {booking.pk}. {booking.note}",
            status=status,
            url=settings.PORTAL_URL + booking.get_absolute_url(),
        )


def _of_windows(windows: QuerySet[MaintenanceWindow]) -> Iterator[_Event]:
    recent = windows.filter(ends_at__gte=timezone.now() - _PAST).order_by("-pk")
    for window in recent.select_related("cluster", "product")[:_MOST]:
        status = "CANCELLED" if window.cancelled_at else "CONFIRMED"
        yield _Event(window, str(window), window.message, status)


def feed_key(user: User, project: Project) -> str:
    """Return the secret in a feed's address. A new password replaces it."""
    signed = f"{user.pk}/{project.pk}/{user.password}"
    return f"{user.pk}-{salted_hmac('booking feed', signed, algorithm='sha256').hexdigest()}"


def reader_of(key: str, project: Project) -> User | None:
    """Return the user whose key this is, if their account still works."""
    number = key.partition("-")[0]
    if not (number.isdecimal() and len(number) <= 18):
        return None
    user = User.objects.filter(pk=int(number), is_active=True).first()
    if user is None or not constant_time_compare(key, feed_key(user, project)):
        return None
    return None if user.tokens_pause_at and user.tokens_pause_at <= timezone.now() else user

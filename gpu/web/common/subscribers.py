"""The open pages that have an event stream, and the check that their users still have access."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field

from django.contrib.sessions.models import Session
from django.db import Error, connection
from django.utils import timezone

from gpu.models import Membership, User


@dataclass(eq=False)
class Listener:
    """A request that sleeps until something may have changed."""

    woken: asyncio.Event = field(default_factory=asyncio.Event, kw_only=True)

    def wake(self) -> None:
        self.woken.set()


@dataclass(eq=False)
class Subscriber(Listener):
    """One open page that listens to an event stream."""

    session_key: str
    user_id: int
    project_id: int | None
    #: The reader's time zone.
    zone: str = "UTC"
    is_allowed: bool = True
    #: It has yet to be told to fetch itself again.
    is_outdated: bool = False
    #: The latest summary of its cluster.
    summary: str = ""

    def wake(self) -> None:
        self.is_outdated = True
        self.woken.set()

    def show(self, summary: str) -> None:
        self.summary = summary
        self.woken.set()

    def disconnect(self) -> None:
        self.is_allowed = False
        self.woken.set()


def without_access(subscribers: Collection[Subscriber]) -> list[Subscriber]:
    """Return the subscribers that have lost access, in three queries however many there are."""
    sessions = Session.objects.filter(
        pk__in={subscriber.session_key for subscriber in subscribers},
        expire_date__gt=timezone.now(),
    )
    users = User.objects.filter(
        pk__in={subscriber.user_id for subscriber in subscribers}, is_active=True
    )
    try:
        signed_in = set(sessions.values_list("pk", flat=True))
        is_staff = dict(users.values_list("pk", "is_staff"))
        members = set(Membership.objects.filter(user__in=users).values_list("user", "project"))
    except Error:
        # Disconnect them all. Their browsers keep reconnecting until the database is back.
        return list(subscribers)
    finally:
        release_db_connection()

    def may_read(subscriber: Subscriber) -> bool:
        user, project = subscriber.user_id, subscriber.project_id
        if subscriber.session_key not in signed_in or user not in is_staff:
            return False
        return project is None or is_staff[user] or (user, project) in members

    return [subscriber for subscriber in subscribers if not may_read(subscriber)]


def release_db_connection() -> None:
    """Close the database connection now. Django would keep it until the response ends."""
    if not connection.in_atomic_block:
        connection.close()

"""Server-sent events. A stream says only "look again"; the page then fetches itself as usual.

So a stream carries no data to authorise, and holds no database connection. It ends when its
reader loses access.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.contrib.sessions.models import Session
from django.db import Error, connection
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone
from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from gpu.actions.wakeups import CHANNEL
from gpu.models import Actor, Door, Project, User
from gpu.web.context import find_project

logger = logging.getLogger(__name__)

#: Seconds. A comment this often keeps proxies from closing a quiet stream.
_KEEP_ALIVE = 20
#: A stream ends after this long, and the browser opens another.
_LIFETIME = 600
#: Access is checked when a hint says that it has changed, and this often in case one was lost.
_RECHECK = 30
#: While Redis is down, pages are told to look again this often.
_FALLBACK = 2


class Hub:
    """One Redis subscription for the whole process, fanned out to its open pages."""

    def __init__(self) -> None:
        self._listeners: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def listen(self, topics: list[str]) -> Iterator[asyncio.Event]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._relay())
        changed = asyncio.Event()
        for topic in topics:
            self._listeners[topic].add(changed)
        try:
            yield changed
        finally:
            for topic in topics:
                self._listeners[topic].discard(changed)

    async def _relay(self) -> None:
        while True:
            try:
                await self._subscribe()
            except (RedisError, OSError) as error:
                logger.debug("No live updates from Redis: %s", error)
            self._wake(*self._listeners)
            await asyncio.sleep(_FALLBACK)

    async def _subscribe(self) -> None:
        client = Redis.from_url(
            settings.REDIS_URL,
            retry=Retry(NoBackoff(), 0),
            socket_connect_timeout=2,
            health_check_interval=10,
        )
        async with client, client.pubsub() as subscription:
            await subscription.subscribe(CHANNEL)
            while True:
                message = await subscription.get_message(timeout=5)
                if message and message["type"] == "message":
                    self._wake(message["data"].decode())
                elif message and message["type"] == "subscribe":
                    # Anything may have happened while there was no subscription.
                    self._wake(*self._listeners)

    def _wake(self, *topics: str) -> None:
        for topic in topics:
            for changed in self._listeners.get(topic, ()):
                changed.set()


_hub = Hub()


@login_required
def stream(request: HttpRequest, slug: str = "") -> StreamingHttpResponse:
    user_id, project = request.user.pk, find_project(request, slug) if slug else None
    assert user_id is not None
    topics = [f"user:{user_id}"]
    if project:
        topics += [f"project:{project.pk}", f"cluster:{project.cluster_id}"]
    _give_connection_back()
    allowed = partial(_is_allowed, request.session.session_key, user_id, project)
    return StreamingHttpResponse(
        _events(topics, f"access:{user_id}", allowed),
        content_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


async def _events(
    topics: list[str], reader: str, allowed: Callable[[], bool]
) -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    end, recheck = loop.time() + _LIFETIME, loop.time() + _RECHECK
    with _hub.listen([*topics, reader]) as changed, _hub.listen([reader]) as doubt:
        # Something may have changed between the page's render and now.
        yield "retry: 1000\ndata: changed\n\n"
        while loop.time() < end:
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _KEEP_ALIVE)
            news = changed.is_set()
            changed.clear()
            if doubt.is_set() or loop.time() > recheck:
                doubt.clear()
                recheck = loop.time() + _RECHECK
                if not await sync_to_async(allowed)():
                    return
            yield "data: changed\n\n" if news else ": still here\n\n"


def _is_allowed(session_key: str | None, user_id: int, project: Project | None) -> bool:
    try:
        session = Session.objects.filter(pk=session_key or "", expire_date__gt=timezone.now())
        user = User.objects.filter(pk=user_id, is_active=True).first()
        if user is None or not session.exists():
            return False
        return project is None or project.role_of(Actor(user, Door.WEB)) is not None
    except Error:
        # The browser tries again until the database can say.
        return False
    finally:
        _give_connection_back()


def _give_connection_back() -> None:
    """Django would do so only when the response ends."""
    if not connection.in_atomic_block:
        connection.close()

"""Server-sent events. A stream says only "look again"; the page then fetches itself as usual.

So a stream carries no data to authorise, and holds no database connection.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.db import connection
from django.http import HttpRequest, StreamingHttpResponse
from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from gpu.actions.wakeups import CHANNEL
from gpu.web.context import find_project

logger = logging.getLogger(__name__)

#: Seconds. A comment this often keeps proxies from closing a quiet stream.
_KEEP_ALIVE = 20
#: A stream ends after this long, and the browser opens another, which checks access again.
_LIFETIME = 600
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
    topics = [f"user:{request.user.pk}"]
    if slug:
        project = find_project(request, slug)
        topics += [f"project:{project.pk}", f"cluster:{project.cluster_id}"]
    if not connection.in_atomic_block:
        # Django would give it back only when the response ends.
        connection.close()
    return StreamingHttpResponse(
        _events(topics),
        content_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


async def _events(topics: list[str]) -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    end = loop.time() + _LIFETIME
    with _hub.listen(topics) as changed:
        # Something may have changed between the page's render and now.
        yield "retry: 1000\ndata: changed\n\n"
        while loop.time() < end:
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _KEEP_ALIVE)
            news = changed.is_set()
            changed.clear()
            yield "data: changed\n\n" if news else ": still here\n\n"

"""The Redis channel on which any process tells the web servers that something has changed.

A message is a topic such as `project:7`, which `workload:ID` follows if only that workload has
changed. It only makes open pages and waiting requests read the database again. Redis may be down at
any time, so nothing here raises an error for that.
"""

import logging
from collections.abc import Callable
from functools import cache

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from django.conf import settings
from redis.backoff import NoBackoff

logger = logging.getLogger(__name__)

_CHANNEL = "gpu-portal:changes"


def publish(topic: str) -> None:
    try:
        _publisher(settings.REDIS_URL).publish(_CHANNEL, topic)
    except redis.RedisError as error:
        logger.debug("Could not wake the pages of %s: %s", topic, error)


@cache
def _publisher(url: str) -> redis.Redis:
    # The one retry replaces a pooled connection that Redis has closed.
    retry = redis.retry.Retry(NoBackoff(), 1)
    return redis.Redis.from_url(url, retry=retry, **settings.REDIS_TIMEOUTS)


async def subscribe(on_topic: Callable[[str], None], on_subscribed: Callable[[], None]) -> None:
    """Call `on_topic` for each message, and return when the connection fails."""
    client = redis.asyncio.Redis.from_url(
        settings.REDIS_URL,
        retry=redis.asyncio.retry.Retry(NoBackoff(), 0),
        socket_connect_timeout=2,
        health_check_interval=10,
    )
    try:
        async with client, client.pubsub() as subscription:
            await subscription.subscribe(_CHANNEL)
            while True:
                message = await subscription.get_message(timeout=5)
                if message and message["type"] == "message":
                    on_topic(message["data"].decode())
                elif message and message["type"] == "subscribe":
                    on_subscribed()
    except (redis.RedisError, OSError) as error:
        logger.debug("No live updates from Redis: %s", error)

"""How often one caller may call. All replicas count in Redis, and without it there is no limit."""

import logging
import time
from functools import cache
from typing import Any

import redis
from allauth.account.adapter import get_adapter
from django.conf import settings
from redis.backoff import NoBackoff
from redis.retry import Retry
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

logger = logging.getLogger(__name__)

#: Seconds.
WINDOW = 60
_REST = 5
#: The minute starts with a caller's first request, by Redis's clock.
_COUNT = """
    local count = redis.call('INCR', KEYS[1])
    if count == 1 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end
    return {count, redis.call('TTL', KEYS[1])}
"""


class _Counter:
    def __init__(self, url: str) -> None:
        patience: dict[str, Any] = {"socket_connect_timeout": 0.25, "socket_timeout": 0.25}
        client = redis.Redis.from_url(url, retry=Retry(NoBackoff(), 0), **patience)
        self._count = client.register_script(_COUNT)
        self._resting_until = 0.0

    def add(self, key: str) -> tuple[int, int]:
        """The count so far, and the seconds until it starts again."""
        if time.monotonic() >= self._resting_until:
            try:
                count, left = self._count([key], [WINDOW])
                return count, left
            except redis.RedisError as error:
                # Otherwise a Redis that hangs would cost every request a time-out.
                self._resting_until = time.monotonic() + _REST
                logger.warning("Rate limits are off for %s s: %s", _REST, error)
        return 0, 0


_counter = cache(_Counter)


class PerMinute(BaseThrottle):
    """By person, reads apart from writes, so that polling never holds up a release."""

    def allow_request(self, request: Request, view: Any) -> bool:
        if request.user.is_authenticated:
            kind = "READS" if request.method in SAFE_METHODS else "WRITES"
            self._wait = _spend(kind, str(request.user.pk))
        else:
            self._wait = spend_anonymously(request)
        return not self._wait

    def wait(self) -> int:
        return self._wait


def spend_anonymously(request: Request) -> int:
    return _spend("ANONYMOUS", get_adapter().get_client_ip(request))


def _spend(kind: str, who: str) -> int:
    """The seconds that the caller has to wait. 0 within the limit."""
    if not (limit := settings.RATE_LIMITS[kind]):
        return 0
    count, left = _counter(settings.REDIS_URL).add(f"gpu-portal:rate:{kind}:{who}")
    return max(left, 1) if count > limit else 0

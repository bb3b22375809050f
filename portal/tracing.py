"""Give each request an id, log it, and record its duration in the metrics."""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from typing import cast

from asgi_correlation_id import CorrelationIdMiddleware, correlation_id
from prometheus_client import Histogram
from structlog.contextvars import bound_contextvars

from portal.bodylimit import Message, Receive, Send

logger = logging.getLogger(__name__)

App = Callable[..., Awaitable[None]]

#: The key in a request's scope of the seconds for which it waited because its caller asked it to.
SECONDS_WAITED = "gpu_portal.seconds_waited"
_ROUTINE = ("/healthz", "/readyz", "/metrics")
_SECONDS = Histogram(
    "gpu_portal_request_seconds",
    "Until this replica began its answer.",
    ["status"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)


def traced(app: App) -> App:
    """The id is the caller's `X-Request-ID`, or a new one if that is absent or not valid."""

    async def recorded(scope: Message, receive: Receive, send: Send) -> None:
        began = time.monotonic()

        async def answering(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds = time.monotonic() - began - scope.get(SECONDS_WAITED, 0)
                _record(scope, message["status"], seconds)
            await send(message)

        with bound_contextvars(request_id=correlation_id.get()):
            await app(scope, receive, answering)

    return CorrelationIdMiddleware(cast(App, recorded), validator=_is_valid)


def _is_valid(request_id: str) -> bool:
    return bool(re.fullmatch(r"[\w.:=-]{1,128}", request_id, re.ASCII))


def _record(scope: Message, status: int, seconds: float) -> None:
    if scope["path"] not in _ROUTINE:
        _SECONDS.labels(str(int(status))).observe(seconds)
        # Never the query string, which may hold a sign-in code.
        facts = {"method": scope["method"], "path": scope["path"][:300], "status": int(status)}
        logger.info("request", extra=facts | {"ms": round(seconds * 1000, 1)})

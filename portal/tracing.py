"""Give each request an id, a line in the log and a place in the metrics."""

import logging
import re
import time
import uuid
from collections.abc import Awaitable, Callable

from prometheus_client import Histogram
from structlog.contextvars import bound_contextvars

from portal.bodylimit import Message, Receive, Send

logger = logging.getLogger(__name__)

_HEADER = b"x-request-id"
_ACCEPTABLE = re.compile(rb"[\w.:=-]{1,128}")
_ROUTINE = ("/healthz", "/readyz", "/metrics")
_SECONDS = Histogram(
    "gpu_portal_request_seconds",
    "Until this replica began its answer.",
    ["status"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)


class Traced:
    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        offered = dict(scope.get("headers", ())).get(_HEADER, b"")
        request_id = offered if _ACCEPTABLE.fullmatch(offered) else uuid.uuid4().hex.encode()
        began = time.monotonic()

        async def answering(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [*message.get("headers", ()), (_HEADER, request_id)]
                message = {**message, "headers": headers}
                _record(scope, message["status"], time.monotonic() - began)
            await send(message)

        with bound_contextvars(request_id=request_id.decode()):
            await self.app(scope, receive, answering)


def _record(scope: Message, status: int, seconds: float) -> None:
    if scope["path"] not in _ROUTINE:
        _SECONDS.labels(str(int(status))).observe(seconds)
        # Never the query string, which may hold a sign-in code.
        facts = {"method": scope["method"], "path": scope["path"][:300], "status": int(status)}
        logger.info("request", extra=facts | {"ms": round(seconds * 1000, 1)})

"""Streaming container logs from the API server, a chunk at a time."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from datetime import datetime

from gpu.kube.errors import ClusterError
from gpu.kube.runs import NO_LOG, LiveRun, LogSource
from gpu.kube.streams import ClusterTimeout, ConnectionPool, Streams
from gpu.kube.transport import Transport
from gpu.rules.kube.api_types import header_of, path_of
from gpu.rules.kube.objects import Obj
from gpu.rules.workloads.logs import Piece, TimestampParser

_CHUNK = 2**16
#: Seconds without data after which a stream is ended. Only reopening it can tell a quiet container
#: from a dead connection.
_IDLE_TIMEOUT = 120


async def whole_log(transport: Transport, source: LogSource) -> AsyncIterator[bytes]:
    async with (
        aclosing(Streams()) as streams,
        streams.get(transport, source.path, source.query) as response,
    ):
        async for chunk in response.content.iter_chunked(_CHUNK):
            yield chunk


class LogReader(Streams):
    def __init__(self, pool: ConnectionPool | None = None) -> None:
        super().__init__(pool)
        self._version = ""

    async def sources(self, live: LiveRun, worker: int) -> list[LogSource]:
        listed = await self.read_json(live.kube.transport, *_pods(live))
        self._version = listed["metadata"]["resourceVersion"]
        pods = [pod | header_of("Pod") for pod in listed.get("items") or []]
        return live.sources(live.own(pods), worker)

    async def await_change(self, live: LiveRun, seconds: float) -> None:
        """Wait up to `seconds` for a pod to change since the last call to `sources`.

        This is a watch and not a sleep, because a short job's log must be opened at once.
        """
        path, query = _pods(live)
        query |= {"watch": "true", "resourceVersion": self._version}
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                async with self.get(live.kube.transport, path, query) as response:
                    line = await response.content.readany()
                if not line or b'"type":"ERROR"' in line[:32]:
                    await asyncio.sleep(seconds)

    async def last_line(self, live: LiveRun, source: LogSource) -> bytes | None:
        """Return the timestamp and start of the log's last line, or None if there is no log."""
        query = source.query | {"timestamps": "true", "tailLines": 1, "limitBytes": 256}
        try:
            async with self.get(live.kube.transport, source.path, query) as response:
                return await response.read()
        except ClusterError as error:
            if error.status not in NO_LOG:
                raise
        return None

    async def read(
        self,
        live: LiveRun,
        source: LogSource,
        *,
        lines: int | None = None,
        since: datetime | None = None,
        follow: bool = False,
    ) -> AsyncGenerator[list[Piece], None]:
        follow = follow and source.is_running
        query = source.query | {"timestamps": "true", "follow": str(follow).lower()}
        query |= {"tailLines": lines} if lines else {}
        query |= {"sinceTime": f"{since:%Y-%m-%dT%H:%M:%SZ}"} if since else {}
        unstamper, patience = TimestampParser(), _IDLE_TIMEOUT if follow else None
        opened = False
        try:
            async with self.get(live.kube.transport, source.path, query, patience) as response:
                opened = True
                async for chunk in response.content.iter_chunked(_CHUNK):
                    if batch := [piece for piece in unstamper.feed(chunk) if piece.at]:
                        yield batch
        except ClusterError as error:
            quiet = follow and opened and isinstance(error, ClusterTimeout)
            if not quiet and error.status not in NO_LOG:
                raise


def _pods(live: LiveRun) -> tuple[str, Obj]:
    selector = ",".join(f"{key}={value}" for key, value in live.identity.ids.items())
    return path_of("Pod", live.identity.namespace), {"labelSelector": selector}

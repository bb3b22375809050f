"""List and watch calls to one cluster. They all wait on one event loop, in one thread."""

import asyncio
import json
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, suppress
from functools import cached_property
from typing import Any

from django.conf import settings

from gpu.kube.errors import ClusterError, raise_if_starting
from gpu.kube.streams import ConnectionPool, Streams, new_event_loop
from gpu.kube.transport import Transport
from gpu.kube.watch.trimming import needs_only_metadata
from gpu.rules.kube.api_types import path_of
from gpu.rules.kube.objects import Obj

_PAGE = 500
_FILTERS = {"Event": {"fieldSelector": "type=Warning"}}
#: So many lists run at a time. One that hangs or fails keeps its place for `_TURN` seconds. So a
#: namespace that hangs stalls no other, and a cluster that is down or overloaded is spared a storm.
_LISTS_AT_ONCE, _TURN = 32, 1
#: The statuses that concern one namespace or type, and say nothing of the cluster's health.
_DENIED = (403, 404)


class WatchClient:
    """Call `start`, `call_soon` and `close` from any thread, and the rest from a started task."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._turns, self._closing = asyncio.Semaphore(_LISTS_AT_ONCE), asyncio.Event()
        self._loop = new_event_loop()
        # Renewing credentials can block.
        self._loop.set_default_executor(ThreadPoolExecutor(1, "credentials"))
        threading.Thread(target=self._run, name="watches", daemon=True).start()

    def start(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Call it on the event loop, unless the client has been closed."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def close(self) -> None:
        """End every task, and the threads."""
        self.call_soon(self._closing.set)

    async def list(self, type_name: str, scope: str, on_item: Callable[[Obj], None]) -> str:
        """Make a consistent list, a page at a time, and return its resourceVersion."""
        end_turn = await self._take_turn()
        query = {**_FILTERS.get(type_name, {}), "limit": _PAGE}
        try:
            while True:
                page = await self._page(type_name, scope, query)
                for item in page.get("items") or []:
                    on_item(item)
                if not (token := page["metadata"].get("continue")):
                    end_turn()
                    return str(page["metadata"]["resourceVersion"])
                query["continue"] = token
        except ClusterError as error:
            if error.status == 403:
                await self._require_started()
            if error.status in _DENIED:
                end_turn()
            raise

    async def watch(
        self, type_name: str, scope: str, version: str, seconds: int
    ) -> AsyncGenerator[Obj, None]:
        """Yield the events since `version`, until the server ends the watch after `seconds`."""
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
            **_FILTERS.get(type_name, {}),
        }
        path, patience = path_of(type_name, scope), seconds + settings.CLUSTER_TIMEOUT
        headers, rest = _headers(type_name, "PartialObjectMetadata"), b""
        try:
            async with self._streams.get(self._transport, path, query, patience, headers) as answer:
                async for chunk in answer.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield json.loads(line)
        except ClusterError as error:
            if error.status == 403:
                await self._require_started()
            raise

    async def _page(self, type_name: str, scope: str, query: Obj) -> Obj:
        path, headers = path_of(type_name, scope), _headers(type_name, "PartialObjectMetadataList")
        async with self._streams.get(self._transport, path, query, headers=headers) as response:
            data = await response.read()
        try:
            return dict(json.loads(data))
        except (ValueError, TypeError):
            raise ClusterError(0, "This address does not answer as a Kubernetes API.") from None

    async def _take_turn(self) -> Callable[[], object]:
        """Wait for a turn to list, and return a function that ends it early."""
        await self._turns.acquire()
        turn = self._loop.create_future()
        turn.add_done_callback(lambda _: self._turns.release())
        self._loop.call_later(_TURN, turn.cancel)
        return turn.cancel

    async def _require_started(self) -> None:
        ready = await self._status_of("/readyz")
        raise_if_starting(ready, await self._status_of("/version") if ready == 403 else None)

    async def _status_of(self, path: str) -> int:
        try:
            async with self._streams.get(self._transport, path, {}) as response:
                await response.read()
                return response.status
        except ClusterError as error:
            if not error.status:
                raise
            return error.status

    @cached_property
    def _pool(self) -> ConnectionPool:
        return ConnectionPool()

    @cached_property
    def _streams(self) -> Streams:
        return Streams(self._pool)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        async with self._pool, aclosing(self._streams):
            await self._closing.wait()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _headers(type_name: str, partial_kind: str) -> dict[str, str]:
    accepted = "application/json"
    if needs_only_metadata(type_name):
        accepted = f"application/json;as={partial_kind};g=meta.k8s.io;v=v1, {accepted}"
    # Compressing a list takes the API server longer than sending it.
    return {"Accept": accepted, "Accept-Encoding": "identity"}

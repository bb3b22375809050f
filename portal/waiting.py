"""Holds back the answer to `GET workloads/{id}/?wait=SECONDS` until the workload has changed.

Each look at the workload is an ordinary request to Django, with its own check of access. Between
two looks, the request is only a coroutine: it has no thread and no database connection.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import ExitStack, suppress
from typing import Any

from gpu.api.common.base import UUID
from gpu.api.workloads.waiting import SCOPE_KEY, Wait
from gpu.web.common.subscribers import Listener
from gpu.web.common.subscriptions import broadcaster
from portal.bodylimit import Message, Receive, Send
from portal.tracing import SECONDS_WAITED

#: Seconds between looks while nothing is signalled. They find what has no signal, such as a cluster
#: that has gone quiet or a revoked token, and make up for a lost one.
RECHECK = 5
_DETAIL = re.compile(f"/api/v1/workloads/({UUID})/")

Scope = MutableMapping[str, Any]


class LongPolling:
    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        may_wait = scope.get("method") == "GET" and scope["query_string"]
        if not (detail := may_wait and _DETAIL.fullmatch(scope["path"])):
            return await self.app(scope, receive, send)
        request = _WaitingRequest(self.app, scope, send)
        connection = asyncio.create_task(request.await_disconnect(receive))
        try:
            await request.answer(f"workload:{detail[1].lower()}")
        finally:
            connection.cancel()


class _WaitingRequest:
    def __init__(self, app: Callable[..., Awaitable[None]], scope: Scope, send: Send) -> None:
        self._app, self._scope, self._send = app, scope, send
        self._wait = scope[SCOPE_KEY] = Wait()
        self._listener, self._disconnected = Listener(), asyncio.Event()
        self._began = time.monotonic()

    @property
    def _seconds_left(self) -> float:
        return 0 if broadcaster.is_closed else self._began + self._wait.seconds - time.monotonic()

    async def await_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._disconnected.set()
        self._listener.woken.set()

    async def answer(self, topic: str) -> None:
        with ExitStack() as subscriptions:
            # Before the first look, so that no change can fall between the two.
            subscriptions.enter_context(broadcaster.watch(self._listener, topic))
            if await self._look():
                return
            project = f"project:{self._wait.project_id}"
            subscriptions.enter_context(broadcaster.watch(self._listener, project))
            while await self._pause() and not await self._look():
                pass

    async def _pause(self) -> bool:
        """Sleep until there is a reason to look again. Return False if the caller has gone."""
        began = time.monotonic()
        recheck = asyncio.get_running_loop().call_later(
            RECHECK, broadcaster.recheck, self._listener
        )
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._seconds_left):
                    await self._listener.woken.wait()
        finally:
            recheck.cancel()
        self._listener.woken.clear()
        self._scope[SECONDS_WAITED] = self._scope.get(SECONDS_WAITED, 0) + time.monotonic() - began
        return not self._disconnected.is_set()

    async def _look(self) -> bool:
        """Call the view, and send its answer unless it is too early. Return True if it was sent."""
        self._wait.is_unchanged = is_held = False
        unread: list[Message] = [{"type": "http.request"}]

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await self._disconnected.wait()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            nonlocal is_held
            if message["type"] == "http.response.start":
                is_held = self._wait.is_unchanged and self._seconds_left > 0
            if not is_held:
                await self._send(message)

        await self._app(self._scope, receive, send)
        return not is_held

"""Open pages that do what `portal.js` does: hold a stream, and fetch themselves when it says so.

They speak HTTP by hand, since a client library's pool would take more time than the portal does.
"""

import asyncio
import json
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

from tests.support.waiting import eventually


class Crowd:
    def __init__(self, url: str, readers: Sequence[tuple[str, str]]) -> None:
        """Each reader is a project's slug and a session's cookie."""
        self._server, self._readers = urlsplit(url), readers
        self.fetches = self._open = 0
        #: Each stream's latest summary of the cluster, and when it came.
        self._heard: dict[object, tuple[bytes, float]] = {}
        self._failure: BaseException | None = None
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._browse()))

    def __enter__(self) -> "Crowd":
        self._thread.start()
        try:
            eventually(lambda: self._failure or self._open == len(self._readers), timeout=300)
        except BaseException:
            self._leaving.set()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def summary(self) -> Any:
        """The cluster's summary, once every page has the same one."""
        return eventually(lambda: self._agreed()[0])

    def heard_by_all(self, check: Callable[[Any], bool]) -> float:
        """Wait until every page has a summary that passes `check`. Return when the last got it."""

        def heard_at() -> float | None:
            summary, at = self._agreed()
            return at if summary and check(summary) else None

        return eventually(heard_at, timeout=120)

    def _agreed(self) -> tuple[Any, float]:
        heard = list(self._heard.values())
        if len(heard) < len(self._readers) or len({text for text, _ in heard}) > 1:
            return None, 0
        return json.loads(heard[0][0]), max(at for _, at in heard)

    async def _browse(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = []
                for slug, cookie in self._readers:
                    path, stale = f"/projects/{slug}/", asyncio.Event()
                    # People arrive one after another.
                    stream = await self._get(f"{path}stream/?summary", cookie)
                    await stream[0].readuntil(b"data: changed")
                    await self._fetch(path, cookie)
                    tasks.append(group.create_task(self._listen(*stream, stale)))
                    tasks.append(group.create_task(self._refresh(path, cookie, stale)))
                    self._open += 1
                await asyncio.to_thread(self._leaving.wait)
                for task in tasks:
                    task.cancel()
        except Exception as error:
            self._failure = error

    async def _listen(
        self, lines: asyncio.StreamReader, socket: asyncio.StreamWriter, stale: asyncio.Event
    ) -> None:
        try:
            async for line in lines:
                if line.startswith(b"data: changed"):
                    stale.set()
                elif line.startswith(b"data:"):
                    self._heard[lines] = line.removeprefix(b"data:"), time.monotonic()
        finally:
            socket.close()
        raise RuntimeError("The portal ended a stream.")

    async def _refresh(self, path: str, cookie: str, stale: asyncio.Event) -> None:
        while await stale.wait():
            stale.clear()
            await self._fetch(path, cookie)

    async def _fetch(self, path: str, cookie: str) -> None:
        body, socket = await self._get(path, cookie, "HX-Request: true")
        try:
            await body.read()
        finally:
            socket.close()
        self.fetches += 1

    async def _get(
        self, path: str, cookie: str, *headers: str
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        answer, socket = await asyncio.open_connection(self._server.hostname, self._server.port)
        head = [f"GET {path} HTTP/1.1", f"Host: {self._server.netloc}", f"Cookie: {cookie}"]
        socket.write("\r\n".join([*head, *headers, "Connection: close", "", ""]).encode())
        if b" 200 " not in (status := await answer.readline()):
            raise RuntimeError(f"{path} answered {status!r}.")
        return answer, socket

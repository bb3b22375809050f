"""Listing and watching one type of object, and listing again whenever the watch breaks."""

import asyncio
import logging
import random
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import aclosing

from django.utils import timezone

from gpu.kube.errors import ClusterError
from gpu.kube.watch.client import WatchClient
from gpu.kube.watch.trimming import trim
from gpu.kube.watch.urgency import Urgency, urgency_of
from gpu.rules.kube.objects import Obj, uid_of

logger = logging.getLogger(__name__)

#: The server ends each watch after about this long. A longer silence means a dead connection.
WATCH_SECONDS = 30
#: The watch of a whole cluster's pods is shorter, because each end of it advances `as_of`.
_POD_WATCH_SECONDS = 3
#: A watch that stays open for this many seconds has had time to deliver all earlier changes.
_DELIVERY_SECONDS = 2
#: Seconds for which a deleted pod is remembered. Its last state says when it released its GPU.
_DELETED_POD_TTL = 30

OnChange = Callable[[Iterable[str], Urgency], None]


class ListWatch:
    """Runs as a task on its client's event loop. Any thread may call its public methods."""

    def __init__(
        self, client: WatchClient, type_name: str, scope: str, on_change: OnChange
    ) -> None:
        """`scope` is a namespace, or "" for all. `on_change` is given the changed namespaces."""
        self.type_name, self.scope = type_name, scope
        #: True while the cached objects are current. Otherwise `error` gives the cause, if known.
        self.synced = False
        self.error = ""
        #: While `synced`, the objects include every change that was made before this time. A quiet
        #: connection may be dead, so only a list, or a watch that the server ends, advances it.
        self.as_of = timezone.now()
        #: Incremented after each change to the cached objects that has any urgency.
        self.revision = 0
        self._client, self._on_change = client, on_change
        self._objects: dict[str, dict[str, Obj]] = {}
        self._departed: dict[str, deque[Obj]] = defaultdict(deque)
        #: When each of those is forgotten, with its namespace, earliest first.
        self._expiries: deque[tuple[float, str]] = deque()
        self._lock = threading.Lock()
        self._watching: asyncio.Timeout | None = None

    def objects(self, namespace: str | None = None) -> list[Obj]:
        with self._lock:
            if namespace is None:
                return [obj for group in self._objects.values() for obj in group.values()]
            return list(self._objects.get(namespace, {}).values())

    def departed(self, namespace: str) -> list[Obj]:
        """Return the last known state of the namespace's recently deleted pods."""
        with self._lock:
            self._forget()
            return list(self._departed.get(namespace, ()))

    def start(self) -> None:
        self._task = self._client.start(self._run())

    def stop(self) -> None:
        self._task.cancel()

    def interrupt(self) -> None:
        """Break off the current watch, so that the task lists again."""
        if self._watching:
            self._client.call_soon(self._end_watching)

    def _end_watching(self) -> None:
        if self._watching and not self._watching.expired():
            self._watching.reschedule(0)

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(await self._follow() * random.uniform(0.5, 1))

    async def _follow(self) -> float:
        """List and watch until an error occurs. Return the seconds to wait before retrying."""
        try:
            await self._watch(await self._list())
        except ClusterError as error:
            self.synced = False
            if error.status == 410:
                return 0.1
            self.error = error.message
            self._on_change([self.scope], Urgency.NOW)
            return 4 if error.status in (401, 403, 404) else 1
        except Exception:
            logger.exception("The watch of %s failed", self.type_name)
            self.synced = False
            self.error = f"The portal could not read its {self.type_name} objects."
        return 5

    async def _list(self) -> str:
        listed: dict[str, dict[str, Obj]] = defaultdict(dict)

        def add(item: Obj) -> None:
            listed[item["metadata"].get("namespace", "")][uid_of(item)] = trim(self.type_name, item)

        self.as_of = timezone.now()
        version = await self._client.list(self.type_name, self.scope, add)
        with self._lock:
            touched = {self.scope, *self._objects, *listed}
            self._objects = listed
            self.revision += 1
        self.synced, self.error = True, ""
        self._on_change(touched, Urgency.NOW)
        return version

    async def _watch(self, version: str) -> None:
        """Make one watch call after another, until one fails or is interrupted."""
        try:
            async with asyncio.timeout(None) as self._watching:
                while True:
                    version = await self._watch_once(version)
        except TimeoutError:
            raise ClusterError(0, "The cluster did not answer: the connection was cut.") from None
        finally:
            self._watching = None

    async def _watch_once(self, version: str) -> str:
        seconds = random.randint(WATCH_SECONDS * 2 // 3, WATCH_SECONDS)
        if self.type_name == "Pod" and not self.scope:
            seconds = _POD_WATCH_SECONDS
        opened_at, opened = timezone.now(), time.monotonic()
        events = self._client.watch(self.type_name, self.scope, version, seconds)
        async with aclosing(events):
            async for event in events:
                version = self._apply(event)
        if time.monotonic() - opened >= _DELIVERY_SECONDS:
            self.as_of = opened_at
        return version

    def _forget(self) -> None:
        while self._expiries and self._expiries[0][0] < time.monotonic():
            _, namespace = self._expiries.popleft()
            self._departed[namespace].popleft()
            if not self._departed[namespace]:
                del self._departed[namespace]

    def _apply(self, event: Obj) -> str:
        obj = event["object"]
        if event["type"] == "ERROR":
            raise ClusterError(obj.get("code", 0), obj.get("message", ""))
        if event["type"] != "BOOKMARK":
            namespace, trimmed = obj["metadata"].get("namespace", ""), trim(self.type_name, obj)
            apply = self._remove if event["type"] == "DELETED" else self._store
            with self._lock:
                urgency = apply(namespace, trimmed)
            if urgency is not Urgency.NONE:
                self.revision += 1
                self._on_change([namespace], urgency)
        return str(obj["metadata"]["resourceVersion"])

    def _store(self, namespace: str, obj: Obj) -> Urgency:
        group = self._objects.setdefault(namespace, {})
        if (before := group.get(uid_of(obj))) == obj:
            return Urgency.NONE
        group[uid_of(obj)] = obj
        return urgency_of(before, obj)

    def _remove(self, namespace: str, obj: Obj) -> Urgency:
        self._objects.get(namespace, {}).pop(uid_of(obj), None)
        if self.type_name == "Pod":
            self._forget()
            self._departed[namespace].append(obj)
            self._expiries.append((time.monotonic() + _DELETED_POD_TTL, namespace))
        return Urgency.NOW

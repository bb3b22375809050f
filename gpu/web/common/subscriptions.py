"""One Redis subscription for the whole process, fanned out to open pages and waiting requests."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from itertools import chain

from asgiref.sync import sync_to_async

from gpu.integrations import pubsub
from gpu.web.common.feeds import ClusterFeed
from gpu.web.common.refreshes import refreshes_in_progress
from gpu.web.common.subscribers import Listener, Subscriber, without_access

#: Seconds between access checks. Access is also checked whenever it is signalled to have changed.
_RECHECK = 30
#: While Redis is down, pages are told to refresh this often, in seconds.
_FALLBACK = 2
#: Pages woken per second: for a change to their own project, and for their user or their cluster.
OWN_RATE, GENERAL_RATE = 20, 8
#: While the process is rendering this many refreshes, the general rate drops to one page a second.
BUSY, _BUSY_PAUSE = 3, 1
#: Waiting requests woken per second, when nothing says that their own workload has changed.
_RECHECK_RATE = 10
#: This many pages are woken at once before the rate limit applies.
_BURST = 3

_Loop = Callable[[], Coroutine[None, None, None]]


class WakeQueue:
    """Wakes pages at a limited rate, as hundreds refetching at once would stall the server."""

    def __init__(self, rate: float, *, backs_off: bool = False) -> None:
        self._pause, self._backs_off = 1 / rate, backs_off
        #: An ordered set. A waiting page keeps its place, however many more signals arrive.
        self._waiting: dict[Listener, None] = {}
        self._next_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, subscribers: Iterable[Listener]) -> None:
        self._waiting.update(dict.fromkeys(subscribers))
        if self._timer is None:
            self._wake_due()

    def discard(self, subscriber: Listener) -> None:
        self._waiting.pop(subscriber, None)

    def _wake_due(self) -> None:
        loop = asyncio.get_running_loop()
        now = loop.time()
        self._next_at = max(self._next_at, now - (_BURST - 1) * self._pause)
        while self._waiting and self._next_at <= now:
            self.discard(subscriber := next(iter(self._waiting)))
            subscriber.wake()
            is_busy = self._backs_off and refreshes_in_progress() >= BUSY
            self._next_at += _BUSY_PAUSE if is_busy else self._pause
        self._timer = loop.call_at(self._next_at, self._wake_due) if self._waiting else None


class Broadcaster:
    """Routes each Redis message to the pages and waiting requests that subscribe to its topic."""

    def __init__(self) -> None:
        self._subscribers: set[Subscriber] = set()
        self._by_topic: dict[str, set[Subscriber]] = defaultdict(set)
        self._own = WakeQueue(OWN_RATE)
        # One notification can go to every user, so these have a queue apart from the projects'.
        self._personal = WakeQueue(GENERAL_RATE, backs_off=True)
        self._general = WakeQueue(GENERAL_RATE, backs_off=True)
        self._feeds: dict[int, ClusterFeed] = {}
        self._waiting: dict[str, set[Listener]] = defaultdict(set)
        self._rechecks = WakeQueue(_RECHECK_RATE)
        self._access_changed = asyncio.Event()
        self.is_closed = False
        self._tasks: dict[_Loop, asyncio.Task[None]] = {}

    @contextmanager
    def listen(self, subscriber: Subscriber, topics: list[str]) -> Iterator[None]:
        self._start(self._relay, self._check_access)
        groups = [self._subscribers, *(self._by_topic[topic] for topic in topics)]
        for group in groups:
            group.add(subscriber)
        try:
            yield
        finally:
            for group in groups:
                group.discard(subscriber)
            for queue in (self._own, self._personal, self._general):
                queue.discard(subscriber)

    @contextmanager
    def follow_cluster(self, subscriber: Subscriber, cluster_id: int) -> Iterator[None]:
        """Send a page its cluster's summary, soon and then at each change."""
        if cluster_id not in self._feeds:
            self._feeds[cluster_id] = ClusterFeed(cluster_id, self._general.add)
        feed = self._feeds[cluster_id]
        feed.pages.add(subscriber)
        feed.outdated.set()
        try:
            yield
        finally:
            feed.pages.discard(subscriber)
            if not feed.pages:
                self._feeds.pop(cluster_id).close()

    @contextmanager
    def watch(self, listener: Listener, topic: str) -> Iterator[None]:
        """Subscribe a waiting request, which checks its own access, to a workload or a project."""
        self._start(self._relay)
        self._waiting[topic].add(listener)
        try:
            yield
        finally:
            self._waiting[topic].discard(listener)
            if not self._waiting[topic]:
                del self._waiting[topic]
            self._rechecks.discard(listener)

    def recheck(self, listener: Listener) -> None:
        """Wake a waiting request in its turn."""
        self._rechecks.add([listener])

    def close(self) -> None:
        """End every stream and every wait, because the process is about to exit."""
        self.is_closed = True
        for subscriber in self._subscribers:
            subscriber.disconnect()
        for listener in chain(*self._waiting.values()):
            listener.wake()

    def dispatch(self, message: str) -> None:
        topic, _, workload = message.partition(" ")
        if workload:
            for listener in self._waiting.get(workload, ()):
                listener.wake()
        else:
            self._rechecks.add(self._waiting.get(topic, ()))
        subscribers, (kind, _, key) = self._by_topic.get(topic, ()), topic.partition(":")
        is_general = kind in ("cluster", "capacity")
        queue = self._general if is_general else self._personal if kind == "user" else self._own
        queue.add(subscribers)
        if is_general and key.isdecimal() and (feed := self._feeds.get(int(key))):
            feed.outdated.set()
        if subscribers and kind == "access":
            self._access_changed.set()

    def _start(self, *background_loops: _Loop) -> None:
        for each in background_loops:
            if each not in self._tasks or self._tasks[each].done():
                # The task outlives this request, so it must not share the request's thread.
                self._tasks[each] = asyncio.create_task(each(), context=Context())

    def _refresh_all(self) -> None:
        """Wake everyone and recheck access, because messages may have been lost."""
        self._rechecks.add({*chain(*self._waiting.values())})
        self._general.add(self._subscribers)
        for feed in self._feeds.values():
            feed.outdated.set()
        self._access_changed.set()

    async def _check_access(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._access_changed.wait(), _RECHECK)
            self._access_changed.clear()
            if subscribers := list(self._subscribers):
                for subscriber in await sync_to_async(without_access, thread_sensitive=False)(
                    subscribers
                ):
                    subscriber.disconnect()

    async def _relay(self) -> None:
        while True:
            # Messages are lost while there is no subscription, so refresh all pages when a
            # subscription starts and when it ends.
            await pubsub.subscribe(self.dispatch, on_subscribed=self._refresh_all)
            self._refresh_all()
            await asyncio.sleep(_FALLBACK)


broadcaster = Broadcaster()

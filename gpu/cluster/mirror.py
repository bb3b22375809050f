"""A live copy of the parts of one cluster that the portal cares about."""

import threading
from collections.abc import Collection, Iterable

from gpu.cluster.client import Kube
from gpu.cluster.feeds import Feed
from gpu.rules.hardware import Hardware
from gpu.rules.objects import Obj

#: The scope that covers every namespace. As a change, it stands for the cluster's own objects.
EVERYWHERE = ""

_NAMESPACED = (
    "Deployment",
    "ReplicaSet",
    "Pod",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "ResourceQuota",
    "LimitRange",
    "Event",
)
_HARDWARE = ("Node", "DeviceClass", "ResourceSlice")


class Mirror:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._feeds: dict[str, list[Feed]] = {}
        self._hardware: list[Feed] = []
        self._changed: set[str] = set()
        self._news = threading.Condition()

    def follow(self, scopes: Collection[str]) -> None:
        """Watch these namespaces and no others; with EVERYWHERE, the hardware too."""
        for scope in self._feeds.keys() - set(scopes):
            for feed in self._feeds.pop(scope):
                feed.stop()
        for scope in set(scopes) - self._feeds.keys():
            self._feeds[scope] = self._start(_NAMESPACED, scope)
        if EVERYWHERE not in scopes:
            while self._hardware:
                self._hardware.pop().stop()
        elif not self._hardware:
            self._hardware = self._start(_HARDWARE, EVERYWHERE)

    def relist(self) -> None:
        for feeds in (*self._feeds.values(), self._hardware):
            for feed in feeds:
                feed.interrupt()

    def changes(self, timeout: float) -> set[str]:
        """The namespaces that changed since the last call, waiting for one if there are none."""
        with self._news:
            self._news.wait_for(lambda: self._changed, timeout)
            changed, self._changed = self._changed, set()
        return changed

    def is_current(self, namespace: str) -> bool:
        feeds = self._feeds_for(namespace)
        return bool(feeds) and all(feed.synced for feed in feeds)

    def error(self, namespace: str) -> str:
        return next((feed.error for feed in self._feeds_for(namespace) if feed.error), "")

    def objects(self, namespace: str) -> list[Obj]:
        return [obj for feed in self._feeds_for(namespace) for obj in feed.objects(namespace)]

    def hardware(self) -> Hardware | None:
        """None unless all of it is in view: a part would make busy GPUs look free."""
        users = [f for f in self._feeds.get(EVERYWHERE, []) if f.kind in ("Pod", "ResourceClaim")]
        feeds = self._hardware + users
        if not feeds or not all(feed.synced for feed in feeds):
            return None
        return Hardware([obj for feed in feeds for obj in feed.objects()])

    def _feeds_for(self, namespace: str) -> list[Feed]:
        return self._feeds.get(EVERYWHERE) or self._feeds.get(namespace, [])

    def _start(self, kinds: Iterable[str], scope: str) -> list[Feed]:
        feeds = [Feed(self._kube, kind, scope, self._note) for kind in kinds]
        for feed in feeds:
            feed.start()
        return feeds

    def _note(self, namespaces: Iterable[str]) -> None:
        with self._news:
            self._changed.update(namespaces)
            self._news.notify()

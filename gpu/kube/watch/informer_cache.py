"""An informer cache: the watched objects of one cluster, kept current by list and watch."""

import threading
from collections.abc import Collection, Iterable
from datetime import datetime

from gpu.kube.client import Kube
from gpu.kube.watch.client import WatchClient
from gpu.kube.watch.list_watch import ListWatch
from gpu.kube.watch.urgency import Urgency
from gpu.rules.catalog.hardware import HARDWARE_TYPES, Hardware
from gpu.rules.kube.objects import Obj

#: The scope that covers all namespaces. In `changes`, it stands for cluster-scoped objects.
ALL_NAMESPACES = ""

#: A namespace is observed only while the watches of all these types are synced.
_ESSENTIAL = {
    *("Deployment", "ReplicaSet", "Pod", "ResourceClaim", "ResourceClaimTemplate"),
    *("ResourceQuota", "LimitRange", "Event"),
}
_CLUSTER_WIDE = set(HARDWARE_TYPES) - _ESSENTIAL


class InformerCache:
    def __init__(self, kube: Kube) -> None:
        self._client = WatchClient(kube.transport)
        self._watches: dict[str, dict[str, ListWatch]] = {}
        self._changed: set[str] = set()
        self._changed_for_later: set[str] = set()
        self._has_changes = threading.Condition()
        self._hardware = Hardware([])
        self._hardware_as_of: dict[ListWatch, int] = {}

    def follow(
        self, scopes: Collection[str], extras: Collection[str] = (), missing: Collection[str] = ()
    ) -> None:
        """Watch the essential types and `extras`, in these namespaces and no others."""
        for scope in {*self._watches, *scopes}:
            types = {*_ESSENTIAL, *extras, *(_CLUSTER_WIDE if scope == ALL_NAMESPACES else ())}
            types = types - set(missing) if scope in scopes else set()
            old = self._watches.get(scope, {})
            for type_name in old.keys() - types:
                old[type_name].stop()
            added = types - old.keys()
            new = {name: ListWatch(self._client, name, scope, self._note) for name in added}
            self._watches[scope] = {name: old.get(name) or new[name] for name in types}
            for watch in new.values():
                watch.start()

    def close(self) -> None:
        self._client.close()

    def relist(self) -> None:
        for watches in list(self._watches.values()):
            for watch in watches.values():
                watch.interrupt()

    def changes(self, timeout: float) -> set[str]:
        """Return the namespaces with new urgent changes, waiting up to `timeout` for one."""
        with self._has_changes:
            self._has_changes.wait_for(lambda: self._changed, timeout)
            changed, self._changed = self._changed, set()
            self._changed_for_later -= changed
        return changed

    def postponed_changes(self) -> set[str]:
        """Return the namespaces with other changes, which `changes` has not returned since."""
        with self._has_changes:
            changed, self._changed_for_later = self._changed_for_later, set()
        return changed

    def is_current(self, namespace: str) -> bool:
        essential = [w for w in self._watches_for(namespace) if w.type_name in _ESSENTIAL]
        return bool(essential) and all(watch.synced for watch in essential)

    def error(self, namespace: str, types: Collection[str] = _ESSENTIAL) -> str:
        errors = (watch.error for watch in self._watches_for(namespace) if watch.type_name in types)
        return min(filter(None, errors), default="")

    def snapshot(self, namespace: str) -> dict[str, list[Obj]] | None:
        """Return a namespace's objects by synced type, or None if an essential one is unsynced."""
        watches = self._watches_for(namespace)
        found = {watch.type_name: watch.objects(namespace) for watch in watches if watch.synced}
        lacking = (_ESSENTIAL & {watch.type_name for watch in watches}) - found.keys()
        return found if found and not lacking else None

    def departed(self, namespace: str) -> list[Obj]:
        """Return the namespace's recently deleted pods.

        Call this after `snapshot`, so that a pod deleted in between is in both results, not in
        neither.
        """
        return [pod for watch in self._watches_for(namespace) for pod in watch.departed(namespace)]

    def pods(self) -> tuple[datetime | None, list[Obj]]:
        """Return a time, and the synced namespaces' pods with all changes up to that time."""
        watches = [own["Pod"] for own in self._watches.values() if "Pod" in own]
        as_of = min((watch.as_of for watch in watches), default=None)
        return as_of, [pod for watch in watches if watch.synced for pod in watch.objects()]

    def hardware(self) -> Hardware | None:
        """Return the cluster's hardware, or None unless all of its watches are synced.

        A partial view would make busy GPUs look free. The same object is returned until something
        in it changes.
        """
        watches = [
            w for name, w in self._watches.get(ALL_NAMESPACES, {}).items() if name in HARDWARE_TYPES
        ]
        if not watches or not all(watch.synced for watch in watches):
            return None
        if (as_of := {watch: watch.revision for watch in watches}) != self._hardware_as_of:
            self._hardware = Hardware([obj for watch in watches for obj in watch.objects()])
            self._hardware_as_of = as_of
        return self._hardware

    def _watches_for(self, namespace: str) -> Iterable[ListWatch]:
        return (self._watches.get(ALL_NAMESPACES) or self._watches.get(namespace, {})).values()

    def _note(self, namespaces: Iterable[str], urgency: Urgency) -> None:
        with self._has_changes:
            if urgency is Urgency.NOW:
                self._changed.update(namespaces)
                self._has_changes.notify()
            else:
                self._changed_for_later.update(namespaces)

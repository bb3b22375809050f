"""Recording that the watcher's view of a cluster is current, or the error that prevents it."""

import time
from typing import Any

from django.utils import timezone

from gpu.actions import enqueue
from gpu.controllers.watcher.inventory import Inventory
from gpu.kube.watch.health_probe import HealthProbe
from gpu.kube.watch.informer_cache import ALL_NAMESPACES, InformerCache
from gpu.models import Cluster, ClusterStatus
from gpu.rules.states import QuotaMode

#: Seconds between heartbeats while nothing changes.
_INTERVAL = 5


class Heartbeat:
    def __init__(self, informer: InformerCache, probe: HealthProbe, inventory: Inventory) -> None:
        self._informer, self._probe, self._inventory = informer, probe, inventory
        self._is_beating = False
        self._reported: dict[str, Any] = {}
        self._next = 0.0

    @property
    def error(self) -> str:
        return self._probe.error or self._informer.error(ALL_NAMESPACES)

    def resumes(self, cluster: Cluster) -> bool:
        """Return True once after the cache first syncs, and once after each recovery from an error.

        The caller then counts as behind until it has observed every namespace.
        """
        if self._is_beating or self.error or not self._is_synced(cluster):
            return False
        self._is_beating = True
        return True

    def beat(self, cluster: Cluster, *, is_behind: bool) -> None:
        if error := self.error:
            self._is_beating = False
        elif is_behind or not self._is_beating or not self._is_synced(cluster):
            return
        seen = {"error": error} | ({} if error else self._status_fields())
        changes = {
            k: v for k, v in seen.items() if k not in self._reported or self._reported[k] != v
        }
        if changes or (not error and time.monotonic() >= self._next):
            alive = {} if error else {"observed_at": timezone.now()}
            ClusterStatus.objects.filter(pk=cluster.pk).update(
                **changes | {"error": error}, **alive
            )
            self._reported, self._next = seen, time.monotonic() + _INTERVAL
        if changes:
            enqueue.capacity_changed(cluster.pk)

    def _is_synced(self, cluster: Cluster) -> bool:
        """Return True if the cluster has answered and, in managed mode, the cache has synced.

        In external mode, each namespace has its own watches and reports its own errors.
        """
        external = cluster.quota_mode == QuotaMode.EXTERNAL
        return self._probe.missing is not None and (
            external or self._informer.is_current(ALL_NAMESPACES)
        )

    def _status_fields(self) -> dict[str, Any]:
        counted = {slug: c for slug, c in self._inventory.capacity.items() if c}
        return {
            "capacity": {slug: (c.totals, c.frees, c.nodes) for slug, c in counted.items()},
            "outside": self._inventory.outside,
            "outside_by_node": self._inventory.outside_by_node,
            "room_by_node": self._inventory.room_by_node,
            "missing": self._probe.missing,
            "version": self._probe.version,
        }

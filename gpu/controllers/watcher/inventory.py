"""Counting a cluster's GPUs, and recording who holds them. Both read the whole cluster."""

import logging
import math

from django.db import Error

from gpu.controllers.throttling import CpuThrottle
from gpu.controllers.watcher.configuration import CachedCatalog
from gpu.kube.watch.informer_cache import InformerCache
from gpu.models import NodeStatus
from gpu.rules.catalog.hardware import Hardware
from gpu.rules.catalog.occupancy import NodeUse, occupancy, unmanaged_only
from gpu.rules.catalog.products import Capacity
from gpu.rules.kube.objects import Obj
from gpu.rules.kube.ownership import run_label
from gpu.rules.quota import usage
from gpu.rules.quota.namespace_snapshots import address_of

logger = logging.getLogger(__name__)


class Inventory:
    def __init__(self, cluster_id: int, installation: str, informer: InformerCache) -> None:
        #: Both by product slug. They are empty and None while the hardware watches are not synced.
        self.capacity: dict[str, Capacity | None] = {}
        self.outside: dict[str, int] | None = None
        self.outside_by_node: dict[str, dict[str, int]] = {}
        #: By node: the CPU and memory that the portal's workloads can have, where GPUs are lent.
        self.room_by_node: dict[str, dict[str, str]] = {}
        self._cluster_id, self._installation, self._informer = cluster_id, installation, informer
        self._counting = CpuThrottle(share=0.1, min_pause=0.2)
        self._recording = CpuThrottle(share=0.05, min_pause=1)
        self._hardware: Hardware | None = None
        self._catalog = CachedCatalog()
        self._orphans: dict[str, set[str]] = {}
        self._unrecorded = False
        self._stored: dict[str, NodeUse] | None = None

    def note_projects(self, namespaces: set[str]) -> None:
        """Set the projects' namespaces. Objects elsewhere are unmanaged, even if labelled."""
        if namespaces != self._orphans.keys():
            self._orphans = {name: self._orphans.get(name, set()) for name in namespaces}
            self._unrecorded = True

    def note_orphans(self, namespace: str, addresses: list[str]) -> None:
        """Set the namespace's unmanaged objects that carry the portal's run labels."""
        if (orphans := set(addresses)) != self._orphans.get(namespace):
            self._orphans[namespace], self._unrecorded = orphans, True

    def count(self, catalog: CachedCatalog) -> float:
        """Recount the capacity if anything changed. Return the latest time for the next call."""
        if not self._counting.is_due:
            return self._counting.next_at
        hardware = self._informer.hardware()
        before, self._catalog = self._catalog, catalog
        if hardware is not self._hardware or catalog.product_specs != before.product_specs:
            self._hardware, self._unrecorded = hardware, True
            with self._counting.measure():
                self.capacity = self._capacity_of(hardware) if hardware else {}
        return math.inf

    def record_nodes(self) -> None:
        """Write the nodes whose use differs from what is stored."""
        if self._hardware is None:
            self.outside = None
        elif self._unrecorded and self._recording.is_due:
            with self._recording.measure():
                try:
                    self._record(self._hardware)
                except Error:
                    raise
                except Exception:
                    # Carry on: workload states matter more than the page that shows node use.
                    logger.exception("Could not work out who holds what")
                    self.outside = None
            self._unrecorded = False

    def _record(self, hardware: Hardware) -> None:
        keys = {product.quota_key for product in self._catalog.products}
        drivers = {product.settings.get("driver", "") for product in self._catalog.products}
        self._store(occupancy(hardware, self._run_of, keys, drivers))
        unmanaged = unmanaged_only(hardware, self._run_of)
        left = self._capacity_of(unmanaged)
        self.outside = {slug: c.total - c.free for slug, c in left.items() if c}
        self.outside_by_node = {slug: c.used_by_node for slug, c in left.items() if c}
        lending = filter(None, (left[p.slug] for p in self._catalog.products if p.lend_idle))
        nodes = {node for capacity in lending for node in capacity.nodes if node}
        self.room_by_node = {node: usage.write(unmanaged.room_on(node)) for node in nodes}

    def _store(self, nodes: dict[str, NodeUse]) -> None:
        rows = NodeStatus.objects.filter(cluster=self._cluster_id)
        if self._stored is None:
            self._stored = {row.name: row.use for row in rows}
        if gone := self._stored.keys() - nodes.keys():
            rows.filter(name__in=gone).delete()
        NodeStatus.objects.bulk_create(
            (
                NodeStatus(cluster_id=self._cluster_id, name=name, seen=use.to_json())
                for name, use in nodes.items()
                if use != self._stored.get(name)
            ),
            update_conflicts=True,
            unique_fields=["cluster", "name"],
            update_fields=["seen"],
        )
        self._stored = nodes

    def _capacity_of(self, hardware: Hardware) -> dict[str, Capacity | None]:
        return {
            p.slug: p.backend_instance.capacity(p.spec, hardware) for p in self._catalog.products
        }

    def _run_of(self, obj: Obj) -> str:
        orphans = self._orphans.get(obj["metadata"]["namespace"])
        if orphans is None or address_of(obj) in orphans:
            return ""
        return run_label(obj, self._installation) or ""

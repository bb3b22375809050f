"""Vouching for the picture of a cluster, or saying why the watcher cannot."""

import time
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

from django.utils import timezone

from gpu.actions import wakeups
from gpu.cluster.mirror import EVERYWHERE, Mirror
from gpu.cluster.pulse import Pulse
from gpu.control.census import Census
from gpu.models import Cluster, ClusterStatus
from gpu.rules.states import QuotaMode

#: Seconds between signs of life while nothing changes.
_INTERVAL = 5


class Heartbeat:
    def __init__(
        self, mirror: Mirror, pulse: Pulse, census: Census, on_resume: Callable[[], None]
    ) -> None:
        """`on_resume` is called before the first sign of life, and the first after each error."""
        self._mirror, self._pulse, self._census = mirror, pulse, census
        self._on_resume, self._is_beating = on_resume, False
        self._reported: object = None
        self._next = 0.0

    @property
    def error(self) -> str:
        return self._pulse.error or self._mirror.error(EVERYWHERE)

    def beat(self, cluster: Cluster) -> None:
        error = self.error
        if not error and not self._has_seen(cluster):
            return
        if not error and not self._is_beating:
            self._on_resume()
        self._is_beating = not error
        seen = {} if error else self._seen()
        changed = (error, seen) != self._reported
        if changed or (not error and time.monotonic() >= self._next):
            alive = {} if error else {"observed_at": timezone.now()}
            ClusterStatus.objects.filter(pk=cluster.pk).update(error=error, **seen, **alive)
            self._reported, self._next = (error, seen), time.monotonic() + _INTERVAL
        if changed:
            wakeups.cluster_changed(cluster.pk)

    def _has_seen(self, cluster: Cluster) -> bool:
        """In external mode each namespace answers for itself."""
        external = cluster.quota_mode == QuotaMode.EXTERNAL
        return self._pulse.missing is not None and (external or self._mirror.is_current(EVERYWHERE))

    def _seen(self) -> dict[str, Any]:
        return {
            "capacity": {slug: astuple(c) for slug, c in self._census.capacity.items() if c},
            "outside": self._census.outside,
            "missing": self._pulse.missing,
            "version": self._pulse.version,
        }

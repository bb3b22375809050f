"""The check before every write to a cluster, and the counter that the portal keeps there for it.

From inside the database, a restore from a disk snapshot or a point-in-time recovery looks like a
restart. So a counter is kept both in the database and on each cluster. If a cluster's counter is
higher, the database has been restored.
"""

import json
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any

import urllib3
from django.db.models import F
from django.db.models.functions import Now

from gpu.clusterconfig import rbac
from gpu.kube.errors import ClusterError
from gpu.models import Cluster, Installation, Marker
from gpu.models.catalog.restores import restore_status, start_hold
from gpu.models.encryption import Undecryptable, decrypt, encrypt
from gpu.rules.catalog.restores import ON_HOLD
from gpu.rules.kube.api_types import header_of, path_of
from gpu.rules.kube.objects import Obj, dig
from gpu.rules.states import QuotaMode

logger = logging.getLogger(__name__)

#: The type of `Transport.unguarded`.
Open = Callable[..., AbstractContextManager[urllib3.BaseHTTPResponse]]

_REVIEW_PATHS = {path_of(f"SelfSubject{topic}Review") for topic in ("", "Access", "Rules")}


class OnHold(ClusterError):
    def __init__(self) -> None:
        super().__init__(0, ON_HOLD)


def is_write(method: str, path: str, query: dict[str, Any] | None) -> bool:
    return method != "GET" and path not in _REVIEW_PATHS and "dryRun" not in (query or {})


def guard(cluster: Cluster, send: Open) -> None:
    """Raise `OnHold` if the database has been restored. Nearly always, this takes one query."""
    status = restore_status()
    if status.held:
        raise OnHold
    if cluster.pk not in status.in_step:
        ClusterMarker(cluster, send).advance(status.server_started)


class ClusterMarker:
    """A cluster's copy of the counter, kept in an annotation on a Lease.

    The value is encrypted, so that no tenant can forge one and put the portal on hold. Kube-DC's
    standard roles have no rights on Leases, so there a ConfigMap carries the annotation.
    """

    def __init__(self, cluster: Cluster, send: Open) -> None:
        self._cluster, self._send = cluster, send
        self._key = f"gpu-portal/{Installation.label()}.{cluster.pk}"
        self._row = Marker.objects.filter(cluster=cluster)
        self._namespace = _marker_namespace(cluster)

    def count(self) -> int:
        """Return the counter on the cluster, or 0 if the cluster keeps none."""
        try:
            return self._count_in(self._read()) if self._namespace else 0
        except ClusterError as error:
            if error.is_final:
                return 0
            raise

    def refusal(self) -> str:
        """Return why the cluster refuses a dry run of writing the marker, or "" if it accepts."""
        try:
            if self._namespace:
                self._put(self._read(), {"dryRun": "All"})
        except ClusterError as error:
            if error.is_final:
                return error.message
            if error.status != 409:
                raise
        return ""

    def advance(self, server_started: datetime) -> None:
        """Increment both counters, or raise `OnHold` if the cluster's counter is the higher."""
        Marker.objects.get_or_create(cluster=self._cluster)
        outcome: dict[str, Any] = {}
        try:
            error = self._advance() if self._namespace else ""
            outcome = {"error": error, "passed_at": Now(), "passed_on": server_started}
        finally:
            self._row.update(tried_at=Now(), tried_on=server_started, **outcome)

    def _advance(self) -> str:
        """Return the cluster's message if it refuses to keep the marker, or else ""."""
        try:
            # Read the cluster before the database. Otherwise another worker's increment in between
            # could make the cluster seem ahead.
            marker = self._read()
            if not self._row.filter(count__gte=self._count_in(marker)).update(count=F("count") + 1):
                logger.error("Cluster %s is ahead of the database. %s", self._cluster, ON_HOLD)
                start_hold(
                    f"Cluster {self._cluster} has heard of a later moment than the database has."
                )
                raise OnHold
            self._write(marker)
        except ClusterError as error:
            if error.is_final:
                return error.message
            # A conflict means that another worker has just done the same.
            if error.status != 409:
                raise
        return ""

    def _read(self) -> Obj:
        try:
            return self._get("Lease")
        except ClusterError as no_lease:
            if no_lease.status != 403 or not no_lease.is_final:
                raise
            try:
                return self._get("ConfigMap")
            except ClusterError as error:
                raise (no_lease if error.is_final else error) from None

    def _get(self, kind: str) -> Obj:
        try:
            with self._send("GET", path_of(kind, self._namespace, rbac.MARKER)) as response:
                return dict(json.loads(response.data))
        except (ValueError, TypeError):
            raise ClusterError(0, "This address does not answer as a Kubernetes API.") from None
        except ClusterError as error:
            if error.reason != "NotFound":
                raise
        return header_of(kind) | {"metadata": {"name": rbac.MARKER}}

    def _write(self, marker: Obj) -> None:
        sealed = encrypt(f"{self._key} {self._row.get().count}")
        marker["metadata"].setdefault("annotations", {})[self._key] = sealed
        self._put(marker)

    def _put(self, marker: Obj, query: dict[str, str] | None = None) -> None:
        # A PUT creates a missing Lease and, unlike a POST, RBAC can allow it for a single name.
        is_put = marker["kind"] == "Lease" or "uid" in marker["metadata"]
        path = path_of(marker["kind"], self._namespace, rbac.MARKER if is_put else "")
        with self._send("PUT" if is_put else "POST", path, query, marker) as response:
            response.drain_conn()

    def _count_in(self, marker: Obj) -> int:
        sealed = dig(marker, "metadata", "annotations", self._key) or ""
        with suppress(Undecryptable, ValueError):
            key, _, count = decrypt(sealed).partition(" ")
            return int(count) if key == self._key else 0
        return 0


def _marker_namespace(cluster: Cluster) -> str:
    """Return the marker's namespace, or "" for an external cluster that has no project."""
    if cluster.quota_mode == QuotaMode.MANAGED:
        return rbac.NAMESPACE
    # The platform may delete an archived project's namespace, or take the portal's rights there.
    projects = cluster.projects.order_by(F("archived_at").desc(nulls_first=True), "pk")
    return projects.values_list("namespace", flat=True).first() or ""

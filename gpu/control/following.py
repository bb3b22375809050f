"""Following one cluster: deciding which namespaces to look at, and vouching for the picture."""

import logging
import threading
import time
from dataclasses import astuple

from django.db import Error
from django.utils import timezone

from gpu.actions import wakeups
from gpu.cluster.client import Kube
from gpu.cluster.mirror import EVERYWHERE, Mirror
from gpu.cluster.pulse import Pulse
from gpu.control.observation import Observer
from gpu.control.tracking import SOON
from gpu.models import Cluster, ClusterStatus, Installation, NamespaceStatus, Project
from gpu.models.accounts import account_of
from gpu.rules.objects import Obj, name_of
from gpu.rules.quotas import OWN_QUOTA, is_as_wanted
from gpu.rules.states import QuotaMode

logger = logging.getLogger(__name__)

#: Seconds between looks at the configuration, and at namespaces where time alone changes things.
_TICK = 1
_HEARTBEAT = 5
#: Seconds between counts of the free GPUs, which read the whole cluster.
_RECOUNT = 0.2


class Follower:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        kube = Kube(cluster)
        self.mirror = Mirror(kube)
        self.pulse = Pulse(kube, on_failure=self.mirror.relist)
        self.observer = Observer(Installation.label(), self.mirror.error)
        self._projects: dict[str, Project] = {}
        self._dirty: set[str] = set()
        self._next_look: dict[str, float] = {}
        self._quotas: dict[str, Obj | None] = {}
        self._reported: object = None
        self._next_heartbeat = 0.0

    def run(self, stop: threading.Event) -> None:
        """Returns when told to stop, or when the cluster's connection settings change."""
        next_tick = next_count = 0.0
        uncounted = True
        self.pulse.start()
        try:
            while not stop.is_set():
                if time.monotonic() >= next_tick:
                    if not self._refresh():
                        return
                    next_tick, uncounted = time.monotonic() + _TICK, uncounted or bool(self._dirty)
                if uncounted and time.monotonic() >= next_count:
                    self._count()
                    next_count, uncounted = time.monotonic() + _RECOUNT, False
                self._observe()
                self._report()
                wake_at = min(next_tick, next_count) if uncounted else next_tick
                if changed := self.mirror.changes(max(0, wake_at - time.monotonic())):
                    self._dirty |= changed
                    uncounted = True
        finally:
            self.pulse.stop()
            self.mirror.follow([])

    def _refresh(self) -> bool:
        cluster = Cluster.objects.filter(pk=self.cluster.pk).first()
        if cluster is None or cluster.connection_key != self.cluster.connection_key:
            return False
        self.cluster, self._projects = cluster, {}
        namespaces = set(cluster.projects.values_list("namespace", flat=True))
        catalog = list(cluster.products.all())
        if [p.offer for p in catalog] != [p.offer for p in self.observer.catalog]:
            self._dirty |= {EVERYWHERE, *namespaces}
        now = time.monotonic()
        self._dirty |= {name for name in namespaces if self._next_look.get(name, 0) <= now}
        self.observer.catalog = catalog
        if self.pulse.missing is not None:
            scopes = [EVERYWHERE] if cluster.quota_mode == QuotaMode.MANAGED else namespaces
            self.mirror.follow(scopes, cluster.types_in_use() - {"QueueView"}, self.pulse.missing)
        return True

    def _count(self) -> None:
        hardware = self.mirror.hardware()
        self.observer.capacity = {
            product.slug: product.mechanism.capacity(product.offer, hardware)
            for product in self.observer.catalog
            if hardware
        }

    def _observe(self) -> None:
        dirty, self._dirty = self._dirty - {EVERYWHERE}, set()
        if not dirty:
            return
        # The copies are taken before any row is read. `Observer.observe` says why.
        copies = {name: self.mirror.snapshot(name) for name in dirty}
        for project in self._projects_in(dirty):
            pause = self._observe_project(project, copies[project.namespace])
            # Just short of a tick, so that the next one does not miss it.
            self._next_look[project.namespace] = time.monotonic() + pause - _TICK / 2

    def _projects_in(self, namespaces: set[str]) -> list[Project]:
        """Rows are reused until the next tick, because one launch brings many looks."""
        if unread := namespaces - self._projects.keys():
            rows = self.cluster.projects.select_related("status").filter(namespace__in=unread)
            self._projects |= {project.namespace: project for project in rows}
        return [self._projects[name] for name in namespaces & self._projects.keys()]

    def _observe_project(self, project: Project, snapshot: dict[str, list[Obj]] | None) -> float:
        if snapshot is None:
            self._note_blindness(project)
            return SOON
        try:
            pause = self.observer.observe(project, snapshot)
            return pause if self._check_quota(project, snapshot["ResourceQuota"]) else SOON
        except Error:
            raise
        except Exception:
            logger.exception("Could not observe project %s", project)
            return SOON

    def _note_blindness(self, project: Project) -> None:
        """States stay as they were: a read that failed says nothing about them."""
        error = self.mirror.error(project.namespace)
        if error and not self._cluster_error() and error != project.status.watch_error:
            since = {} if project.status.watch_error else {"observed_at": timezone.now()}
            since = since if project.status.seen else {}
            NamespaceStatus.objects.filter(project=project).update(watch_error=error, **since)
            project.status.watch_error = error
            wakeups.project_changed(project.pk)

    def _check_quota(self, project: Project, quotas: list[Obj]) -> bool:
        """Have the portal's own quota put back if someone has edited or deleted it."""
        if project.mode is QuotaMode.EXTERNAL:
            return True
        quota = next(({"spec": q["spec"]} for q in quotas if name_of(q) == OWN_QUOTA), None)
        if quota and quota == self._quotas.get(project.namespace):
            return True
        if quota and is_as_wanted(quota, account_of(project, self.observer.catalog).wanted_quota):
            self._quotas[project.namespace] = quota
            return True
        self._quotas.pop(project.namespace, None)
        now, status = timezone.now(), NamespaceStatus.objects.filter(project=project, sync_error="")
        if status.exclude(sync_due_at__lte=now).update(sync_due_at=now):
            wakeups.sync_namespace(project.pk)
        return False

    def _cluster_error(self) -> str:
        return self.pulse.error or self.mirror.error(EVERYWHERE)

    def _report(self) -> None:
        error, missing = self._cluster_error(), self.pulse.missing
        managed = self.cluster.quota_mode == QuotaMode.MANAGED
        if not error and (missing is None or (managed and not self.mirror.is_current(EVERYWHERE))):
            return
        capacity = {slug: astuple(c) for slug, c in self.observer.capacity.items() if c}
        seen = {} if error else {"capacity": capacity, "missing": missing}
        changed = (error, seen) != self._reported
        if changed or (not error and time.monotonic() >= self._next_heartbeat):
            heartbeat = {} if error else {"observed_at": timezone.now()}
            ClusterStatus.objects.filter(pk=self.cluster.pk).update(
                error=error, **seen, **heartbeat
            )
            self._reported, self._next_heartbeat = (error, seen), time.monotonic() + _HEARTBEAT
        if changed:
            wakeups.cluster_changed(self.cluster.pk)

"""Following one cluster: deciding which namespaces to look at, and when."""

import logging
import threading
import time

from django.db import Error
from django.utils import timezone

from gpu.actions import wakeups
from gpu.cluster.client import Kube
from gpu.cluster.mirror import EVERYWHERE, Mirror
from gpu.cluster.pulse import Pulse
from gpu.control.census import Census
from gpu.control.drift import QuotaGuard
from gpu.control.heartbeat import Heartbeat
from gpu.control.observation import Observer
from gpu.control.tracking import SOON
from gpu.models import Cluster, Installation, NamespaceStatus, Project
from gpu.models.clusters import STALE_AFTER
from gpu.rules.objects import Obj
from gpu.rules.states import QuotaMode

logger = logging.getLogger(__name__)

#: Seconds between looks at the configuration, and at namespaces where time alone changes things.
_TICK = 1


class Follower:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        kube = Kube(cluster)
        self.mirror = Mirror(kube)
        self.pulse = Pulse(kube, on_failure=self.mirror.relist)
        self.observer = Observer(Installation.label(), self.mirror.error)
        self.census = Census(cluster.pk, self.observer.installation, self.mirror)
        self.heartbeat = Heartbeat(self.mirror, self.pulse, self.census, self._resume)
        self.quotas = QuotaGuard()
        self._projects: dict[str, Project] = {}
        self._dirty: set[str] = set()
        self._next_look: dict[str, float] = {}

    def run(self, stop: threading.Event) -> None:
        """Returns when told to stop, after a long sleep, or when the connection settings change."""
        next_tick = 0.0
        self.pulse.start()
        try:
            while not stop.is_set():
                if time.monotonic() >= next_tick:
                    if not self._refresh():
                        return
                    next_tick = time.monotonic() + _TICK
                next_count = self.census.count(self.observer.catalog)
                self.observer.capacity = self.census.capacity
                self._observe()
                self.census.record_nodes()
                self.heartbeat.beat(self.cluster)
                wake_at = max(min(next_tick, next_count), time.monotonic())
                self._dirty |= self.mirror.changes(max(0, wake_at - time.monotonic()))
                if time.monotonic() - wake_at > STALE_AFTER.total_seconds():
                    # The process has been suspended, and must not vouch for its copy.
                    return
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
        self.census.note_projects(namespaces)
        if self.pulse.missing is not None:
            scopes = [EVERYWHERE] if cluster.quota_mode == QuotaMode.MANAGED else namespaces
            self.mirror.follow(scopes, cluster.types_in_use() - {"QueueView"}, self.pulse.missing)
        return True

    def _resume(self) -> None:
        self.observer.books.resume(self.cluster.pk)
        self._next_look.clear()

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
            self.observer.books.lose_sight(project)
            self._note_blindness(project)
            return SOON
        try:
            departed = self.mirror.departed(project.namespace)
            pause = self.observer.observe(project, snapshot, departed)
            self.census.note_orphans(project.namespace, project.status.seen["orphans"])
            in_step = self.quotas.check(project, snapshot["ResourceQuota"], self.observer.catalog)
            return pause if in_step else SOON
        except Error:
            raise
        except Exception:
            logger.exception("Could not observe project %s", project)
            return SOON

    def _note_blindness(self, project: Project) -> None:
        """States stay as they were: a read that failed says nothing about them."""
        error = self.mirror.error(project.namespace)
        if error and not self.heartbeat.error and error != project.status.watch_error:
            since = {} if project.status.watch_error else {"observed_at": timezone.now()}
            since = since if project.status.seen else {}
            NamespaceStatus.objects.filter(project=project).update(watch_error=error, **since)
            project.status.watch_error = error
            wakeups.project_changed(project.pk)

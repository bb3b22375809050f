"""The watch loop for one cluster, which decides which namespaces to observe, and when."""

import copy
import logging
import math
import threading
import time

from django.db import Error
from django.utils import timezone

from gpu.actions import enqueue
from gpu.controllers.namespace.drift import QuotaGuard
from gpu.controllers.watcher.configuration import Configuration, digest_of
from gpu.controllers.watcher.heartbeat import Heartbeat
from gpu.controllers.watcher.inventory import Inventory
from gpu.controllers.watcher.observation import Observer
from gpu.controllers.watcher.observed_runs import NamespaceContents
from gpu.controllers.watcher.tracking import SOON
from gpu.controllers.watcher.workqueue import WorkQueue
from gpu.kube.client import Kube
from gpu.kube.watch.health_probe import HealthProbe
from gpu.kube.watch.informer_cache import ALL_NAMESPACES, InformerCache
from gpu.models import Cluster, Installation, NamespaceStatus, Project
from gpu.models.catalog.clusters import STALE_AFTER
from gpu.rules.kube.objects import Obj
from gpu.rules.states import QuotaMode

logger = logging.getLogger(__name__)

#: Seconds between checks for a change of configuration, and for timers that have expired.
_TICK = 1
#: Seconds between records of the time until which the pods are known to have existed.
_CONFIRM_EVERY = 5
#: The inventory is updated after this many seconds without a change, or at the next tick, so that
#: workload states are recorded first.
_INVENTORY_DELAY = 0.05


class ClusterWatcher:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        kube, installation = Kube(cluster), Installation.label()
        self.informer = InformerCache(kube)
        self.probe = HealthProbe(kube, on_failure=self.informer.relist)
        self.inventory = Inventory(cluster.pk, installation, self.informer)
        self.observer = Observer(installation, self.informer.error, self.inventory)
        self.heartbeat = Heartbeat(self.informer, self.probe, self.inventory)
        self.quotas, self.workqueue = QuotaGuard(), WorkQueue()
        self._configuration: Configuration | None = None
        self._digest: str | None = None
        #: The cluster's missing types, as they were when the watches were last chosen.
        self._missing: list[str] | None = None
        self._namespaces: set[str] = set()
        self._ticked_at = self._confirm_at = 0.0
        self._projects: dict[str, Project] = {}

    def run(self, stop: threading.Event) -> None:
        """Watch until `stop` is set, the connection settings change, or the process is frozen."""
        next_tick = next_count = 0.0
        self.probe.start()
        self.probe.await_answer(_TICK)
        try:
            while not stop.is_set():
                if is_tick := time.monotonic() >= next_tick:
                    if not self._refresh():
                        return
                    self._note_tick()
                    next_tick = time.monotonic() + _TICK
                if self.heartbeat.resumes(self.cluster):
                    self.observer.ledger.resume(self.cluster.pk)
                    self.observer.forget(self._namespaces)
                    self.workqueue.note_gap(self._namespaces)
                was_behind = self.workqueue.is_behind(time.monotonic())
                self._observe()
                caught_up = was_behind and not self.workqueue.is_behind(time.monotonic())
                if is_tick or caught_up or time.monotonic() >= next_count:
                    next_count = self._update_status()
                wake_at = max(
                    min(next_tick, self.workqueue.next_batch_at, next_count), time.monotonic()
                )
                if changed := self.informer.changes(max(0, wake_at - time.monotonic())):
                    self.workqueue.note_changes(changed - {ALL_NAMESPACES}, time.monotonic())
                    next_count = time.monotonic() + _INVENTORY_DELAY
                if time.monotonic() - wake_at > STALE_AFTER.total_seconds():
                    # The process was suspended, so its cache cannot be reported as current.
                    return
        finally:
            self.probe.stop()
            self.informer.close()

    def _refresh(self) -> bool:
        """Follow the configuration. Return False if the cluster is gone or must be reconnected."""
        if (digest := digest_of(self.cluster.pk)) != self._digest or not self._configuration:
            cluster = Cluster.objects.filter(pk=self.cluster.pk).first()
            if cluster is None or cluster.connection_key != self.cluster.connection_key:
                return False
            self._digest, self._configuration = digest, self._configure(cluster)
        # Use a copy, so that the rows that get cached on it, such as its status, last only a tick.
        self.cluster, self._projects = copy.copy(self._configuration.cluster), {}
        if (missing := self.probe.missing) is not None and missing != self._missing:
            is_managed = self.cluster.quota_mode == QuotaMode.MANAGED
            scopes = [ALL_NAMESPACES] if is_managed else self._namespaces
            self.informer.follow(scopes, self._configuration.types, missing)
            self._missing = missing
        return True

    def _configure(self, cluster: Cluster) -> Configuration:
        before, configuration = self._configuration, Configuration(cluster)
        if before is None or configuration.state_inputs != before.state_inputs:
            self.observer.forget(configuration.namespaces)
            self.workqueue.note_changes(configuration.namespaces, time.monotonic())
        self.observer.forget(self._namespaces - configuration.namespaces)
        self.observer.catalog = configuration.catalog
        self.inventory.note_projects(configuration.namespaces)
        self._namespaces, self._missing = configuration.namespaces, None
        return configuration

    def _note_tick(self) -> None:
        self._ticked_at = now = time.monotonic()
        self.workqueue.note_changes(self.informer.postponed_changes() & self._namespaces, now)
        self.workqueue.note_time(self._namespaces, now)
        if now >= self._confirm_at:
            self._confirm_at = now + _CONFIRM_EVERY
            in_doubt = self.observer.ledger.confirm(*self.informer.pods())
            self.observer.forget(in_doubt)
            self.workqueue.note_changes(in_doubt, now)

    def _update_status(self) -> float:
        """Update the inventory and the heartbeat. Return the latest time for the next call."""
        next_count = math.inf
        if not (is_behind := self.workqueue.is_behind(time.monotonic())):
            next_count = self.inventory.count(self.observer.catalog)
            self.inventory.record_nodes()
        self.heartbeat.beat(self.cluster, is_behind=is_behind)
        return next_count

    def _observe(self) -> None:
        is_behind = self.workqueue.is_behind(time.monotonic())
        batch = self.workqueue.take(time.monotonic())
        # Take the snapshots before reading any row. `Observer.observe` explains why.
        snapshots = {name: self.informer.snapshot(name) for name in batch}
        contents = {}
        for project in self._projects_in(batch):
            if snapshot := snapshots[project.namespace]:
                departed = self.informer.departed(project.namespace)
                contents[project] = NamespaceContents(
                    snapshot, departed, self.observer.installation
                )
            else:
                self._note_unwatched(project)
        if not contents:
            return
        # A timer expires half a tick early, so that the tick at which it is due does not miss it.
        outcomes = self.observer.observe(contents, due_by=self._ticked_at + _TICK / 2)
        for project, (pause, unsettled) in outcomes.items():
            snapshot = snapshots[project.namespace] or {}
            # A quota's first check takes several queries, and can wait until states are current.
            if is_behind or not self._check_quota(project, snapshot["ResourceQuota"]):
                pause = min(pause, SOON)
            self.workqueue.note_observed(
                project.namespace,
                time.monotonic(),
                pause=pause - _TICK / 2,
                pods=len(snapshot["Pod"]),
                unsettled=unsettled,
            )

    def _projects_in(self, namespaces: set[str]) -> list[Project]:
        """Return the namespaces' projects.

        The rows are cached until the next tick, because one launch causes many observations.
        """
        if unread := namespaces - self._projects.keys():
            rows = self.cluster.projects.select_related("status").filter(namespace__in=unread)
            self._projects |= {project.namespace: project for project in rows}
        return [self._projects[name] for name in namespaces & self._projects.keys()]

    def _check_quota(self, project: Project, quotas: list[Obj]) -> bool:
        try:
            return self.quotas.check(project, quotas, self.observer.catalog.products)
        except Error:
            raise
        except Exception:
            logger.exception("Could not check the quota of project %s", project)
            return False

    def _note_unwatched(self, project: Project) -> None:
        self.observer.forget([project.namespace])
        self._record_watch_error(project)
        self.workqueue.note_observed(project.namespace, time.monotonic(), pause=SOON - _TICK / 2)

    def _record_watch_error(self, project: Project) -> None:
        """Record why the namespace cannot be watched. Workloads keep their last known states."""
        error = self.informer.error(project.namespace)
        if error and not self.heartbeat.error and error != project.status.watch_error:
            since = {} if project.status.watch_error else {"observed_at": timezone.now()}
            since = since if project.status.seen else {}
            NamespaceStatus.objects.filter(project=project).update(watch_error=error, **since)
            project.status.watch_error = error
            enqueue.project_changed(project.pk)

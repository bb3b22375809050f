"""Observing namespaces: derive their state from the cache, and write only what has changed."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from django.db import Error, transaction
from django.utils import timezone

from gpu.actions import enqueue
from gpu.actions.records import lock_project
from gpu.actions.workloads.admission import serve_queue
from gpu.controllers.namespace.orphans import as_run_id
from gpu.controllers.watcher.configuration import CachedCatalog
from gpu.controllers.watcher.inventory import Inventory
from gpu.controllers.watcher.ledger import LedgerWriter
from gpu.controllers.watcher.observed_runs import NamespaceContents, ObservedRuns
from gpu.controllers.watcher.rows import holding_workloads
from gpu.controllers.watcher.tracking import NEVER, SOON, TaskDebouncer, has_controller, track
from gpu.controllers.workload.runs import history_fields, note_runtimes, pod_fields, update_runs
from gpu.models import NamespaceStatus, Project, Run, Workload
from gpu.rules.diagnosis import RunSnapshot
from gpu.rules.diagnosis.node_faults import pod_history_of
from gpu.rules.kube.objects import Obj, condition
from gpu.rules.kube.ownership import ROOT_KINDS, ObjectsByRun, of_kind, sort_by_run
from gpu.rules.quota.namespace_snapshots import take_snapshot

logger = logging.getLogger(__name__)

#: Seconds until a run whose observation raised an exception is tried again.
_RETRY = 30.0
#: The pause for a run that has to be observed whenever its namespace is, and at the next tick.
_ALWAYS = -math.inf


class Outcome(NamedTuple):
    #: Seconds until the namespace must be observed again, even if nothing in it changes.
    pause: float
    #: How many of its runs have not settled: they wait, start or end.
    unsettled: int


@dataclass
class _ChangedRun:
    workload: Workload
    #: None if its state cannot be worked out now.
    snapshot: RunSnapshot | None = None
    #: The values that its row is to have.
    fields: dict[str, Any] = field(default_factory=dict)
    pause: float = _RETRY


@dataclass
class _Namespace:
    project: Project
    contents: NamespaceContents
    observed: ObservedRuns
    changed: list[_ChangedRun] = field(default_factory=list)
    #: The objects, and the recently deleted pods, by run id.
    owned: Mapping[str, list[Obj]] = field(default_factory=dict)
    gone: Mapping[str, list[Obj]] = field(default_factory=dict)
    pause: float = SOON


class Observer:
    def __init__(
        self,
        installation: str,
        error_of: Callable[[str, Collection[str]], str],
        inventory: Inventory,
    ) -> None:
        """`error_of(namespace, types)` returns why those types cannot be watched there, or ""."""
        self.installation = installation
        self.catalog = CachedCatalog()
        self.ledger = LedgerWriter()
        self._error_of, self._inventory = error_of, inventory
        self._reminders = TaskDebouncer()
        self._observed: dict[str, ObservedRuns] = defaultdict(ObservedRuns)

    def forget(self, namespaces: Collection[str]) -> None:
        """Have every run of these namespaces observed next time, whether or not it has changed."""
        for name in namespaces:
            self._observed.pop(name, None)

    def observe(
        self, contents: Mapping[Project, NamespaceContents], due_by: float
    ) -> dict[Project, Outcome]:
        """Record the state of the runs that have changed, or whose timer expires by `due_by`.

        `contents` must have been taken before this call. The rows read here are then at least as
        new, so they include the run of every object in it.
        """
        namespaces = [
            _Namespace(p, own, self._observed[p.namespace]) for p, own in contents.items()
        ]
        for each in namespaces:
            each.observed.keep_unchanged(each.contents, due_by)
        unchanged = [run_id for each in namespaces for run_id in each.observed.uids]
        workloads = holding_workloads(contents, unchanged)
        for each in namespaces:
            with _isolated(each.project):
                self._read(each, workloads[each.project.pk])

        # Whoever sees a workload's new state must find its node and address too.
        changed = [run for each in namespaces for run in each.changed]
        update_runs({each.workload.present_run: each.fields for each in changed})
        for run in changed:
            if run.snapshot:
                with _isolated(workload := run.workload):
                    run.pause = track(workload, workload.present_run, run.snapshot, self._reminders)
        # The ledger is written last, so that it delays no state change.
        self._keep_ledger(namespaces)
        return {each.project: _remember(each) for each in namespaces}

    def _read(self, namespace: _Namespace, workloads: list[Workload]) -> None:
        """Record what is unmanaged in the namespace, and take a snapshot of each workload's run."""
        project, contents = namespace.project, namespace.contents
        runs = namespace.observed.uids | {str(w.run_id): w.present_run.uids for w in workloads}
        owned = self._sort(project, contents, runs)
        unseen = {name for w in workloads for name in w.present_run.types} - contents.types
        error = self._error_of(project.namespace, unseen)
        pause = self._record_snapshot(project, owned.unmanaged, error)
        namespace.owned = owned.by_run
        if departed := [p for w in workloads for p in contents.departed.get(str(w.run_id), ())]:
            owners = [obj for obj in contents.objects if obj["kind"] != "Pod"]
            namespace.gone = sort_by_run(owners + departed, self.installation, runs).by_run

        present = owned.unmanaged + [obj for run_id in runs for obj in owned.by_run[run_id]]
        pods = (p for w in workloads for p in of_kind(owned.by_run[str(w.run_id)], "Pod"))
        if any(condition(pod, "PodScheduled").get("status") == "False" for pod in pods):
            # The diagnosis of an unschedulable pod needs the current free capacity.
            self._inventory.count(self.catalog)
        for workload in workloads:
            namespace.changed.append(changed := _ChangedRun(workload))
            is_known = workload.product_id in self.catalog.by_id
            if is_known and unseen.isdisjoint(workload.present_run.types):
                with _isolated(workload):
                    self._take_snapshot(changed, namespace, present)
            else:
                changed.pause = _ALWAYS
        namespace.pause = pause

    def _take_snapshot(
        self, changed: _ChangedRun, namespace: _Namespace, present: list[Obj]
    ) -> None:
        workload, run = changed.workload, changed.workload.present_run
        product = self.catalog.by_id[workload.product_id]
        seen = RunSnapshot(
            now=timezone.now(),
            objects=namespace.owned[str(run.pk)],
            events=namespace.contents.events,
            namespace=present,
            capacity=self._inventory.capacity.get(product.slug),
            definition=run.definition,
            on_demand=product.on_demand,
            contact=namespace.project.cluster.contact,
            runtimes=run.runtimes,
            history=run.history,
            replacement=run.replacement,
            placement_timeout=run.placement_timeout,
            gate_is_open=bool(run.gate_opened_at),
            extra_resources=product.extra_resources,
        )
        left = of_kind(namespace.gone.get(str(run.pk), []), "Pod")
        seen = note_runtimes(run, replace(seen, history=pod_history_of(seen, left)), left)
        changed.fields = history_fields(run, seen.history, seen.now)
        if has_controller(workload, seen):
            changed.fields |= pod_fields(run, seen)
        changed.snapshot = seen

    def _keep_ledger(self, namespaces: list[_Namespace]) -> None:
        for each in namespaces:
            with _isolated(each.project):
                workloads = [run.workload for run in each.changed]
                self.ledger.note(each.project, workloads, each.owned, each.gone, each.observed.uids)
        locked = self.ledger.write()
        for run in (run for each in namespaces for run in each.changed):
            if run.workload.run_id in locked:
                run.pause = _ALWAYS

    def _sort(
        self, project: Project, contents: NamespaceContents, runs: Mapping[str, Mapping[str, str]]
    ) -> ObjectsByRun:
        labels, known = contents.labelled.keys() - runs.keys(), dict(runs)
        if others := [run_id for label in labels if (run_id := as_run_id(label))]:
            # An ended run's own objects are confirmed deleted, and linger only in the cache. Any
            # other object with that run's labels is unmanaged.
            ended = Run.objects.filter(pk__in=others, project=project)
            for run_id, uids in ended.values_list("pk", "uids"):
                known[str(run_id)] = dict.fromkeys(ROOT_KINDS, "") | uids
        return sort_by_run(contents.objects, self.installation, known)

    def _record_snapshot(self, project: Project, unmanaged: list[Obj], error: str) -> float:
        snapshot = take_snapshot(unmanaged, self.installation, self.catalog.unit_counters)
        seen, status = snapshot.to_json(), project.status
        if (seen, error) != (status.seen, status.watch_error):
            with transaction.atomic():
                lock_project(project.pk)
                NamespaceStatus.objects.filter(project=project).update(
                    seen=seen, observed_at=timezone.now(), watch_error=error
                )
                serve_queue(lock_project(project.pk))
                enqueue.project_changed(project.pk)
            status.seen, status.watch_error = seen, error
        self._inventory.note_orphans(project.namespace, snapshot.orphans)
        if not snapshot.orphans:
            return NEVER
        self._reminders.send(enqueue.remove_orphans, project.pk, every=15)
        return SOON


def _remember(namespace: _Namespace) -> Outcome:
    now, observed = time.monotonic(), namespace.observed
    for each in namespace.changed:
        run = each.workload.present_run
        observed.add(str(run.pk), run.uids, namespace.contents, now + each.pause)
    return Outcome(min(namespace.pause, observed.next_due_at - now), observed.count_due(now + SOON))


@contextmanager
def _isolated(subject: Project | Workload) -> Iterator[None]:
    """Log an exception, so that one project or workload stalls no other."""
    try:
        yield
    except Error:
        raise
    except Exception:
        logger.exception("Could not observe %s %s", subject.pk, subject)

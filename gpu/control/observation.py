"""One look at one namespace: derive what is true there, and write only what has changed."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from django.db import Error, transaction
from django.utils import timezone

from gpu.actions import wakeups
from gpu.actions.admission import serve_queue
from gpu.actions.lifecycle import end_workload
from gpu.actions.records import lock_project
from gpu.actions.transitions import transition
from gpu.control.leftovers import as_run_id
from gpu.models import NamespaceStatus, Product, Project, Run, Workload
from gpu.rules import controllers
from gpu.rules.diagnosis import Scene, diagnose
from gpu.rules.diagnosis.containers import last_exit
from gpu.rules.objects import Obj, condition, dig, is_deleting, moment
from gpu.rules.offers import Capacity
from gpu.rules.ownership import ROOT_KINDS, Sorted, of_kind, run_label, sort_by_run
from gpu.rules.pictures import take_picture
from gpu.rules.states import HOLDING, WASTEFUL, Reason, State, Status

logger = logging.getLogger(__name__)

#: A container that has run this long has left its trouble behind, as a kubelet also holds.
_RECOVERED = timedelta(minutes=10)

Key = TypeVar("Key")


class Observer:
    def __init__(self, installation: str) -> None:
        self.installation = installation
        self.catalog: Sequence[Product] = ()
        self.capacity: Mapping[str, Capacity] = {}
        self._quiet_until: dict[tuple[object, object], float] = {}

    def observe(self, project: Project, everything: list[Obj]) -> bool:
        """True if nothing here will change without an event from the cluster.

        `everything` must have been taken before this call. The rows read here are then at least
        as new, so every object that it holds belongs to a run that they know of.
        """
        unread = ("spec", "demand", "run__spec", "run__terms", "run__log_tail")
        workloads = list(project.workloads.holding().select_related("run").defer(*unread))
        objects = [obj for obj in everything if obj["kind"] != "Event"]
        owned = self._sort(project, workloads, objects)
        settled = self._record_picture(project, owned.strangers)

        events = defaultdict(list)
        for event in of_kind(everything, "Event"):
            events[dig(event, "involvedObject", "uid")].append(event)
        present = owned.strangers + [o for w in workloads for o in owned.by_run[str(w.run_id)]]
        products = {product.pk: product.slug for product in self.catalog}
        for workload in workloads:
            scene = Scene(
                now=timezone.now(),
                objects=owned.by_run[str(workload.run_id)],
                events=events,
                namespace=present,
                capacity=self.capacity.get(products.get(workload.product_id, "")),
                units=workload.units,
                contact=project.cluster.contact,
            )
            try:
                settled &= self._observe_workload(workload, scene)
            except Error:
                raise
            except Exception:
                logger.exception("Could not work out the state of %s %s", workload.pk, workload)
        return settled

    def _sort(self, project: Project, workloads: list[Workload], objects: list[Obj]) -> Sorted:
        runs = {str(w.run.pk): w.run.uids for w in workloads if w.run}
        labels = {run_label(obj, self.installation) for obj in objects} - runs.keys()
        if others := [run_id for label in labels if (run_id := as_run_id(label))]:
            # An ended run's own objects are confirmed gone, and linger only in this copy.
            # Whatever else carries its labels is a stranger.
            ended = Run.objects.filter(pk__in=others, workload__project=project)
            for run_id, uids in ended.values_list("pk", "uids"):
                runs[str(run_id)] = dict.fromkeys(ROOT_KINDS, "") | uids
        return sort_by_run(objects, self.installation, runs)

    def _record_picture(self, project: Project, strangers: list[Obj]) -> bool:
        meters = {p.slug: partial(p.mechanism.units_in, p.offer) for p in self.catalog}
        picture = take_picture(strangers, self.installation, dict(meters))
        status = project.status
        if picture.to_json() != status.seen or status.watch_error:
            with transaction.atomic():
                lock_project(project.pk)
                NamespaceStatus.objects.filter(project=project).update(
                    seen=picture.to_json(), observed_at=timezone.now(), watch_error=""
                )
                serve_queue(lock_project(project.pk))
                wakeups.project_changed(project.pk)
        if picture.orphans:
            self._wake(wakeups.remove_leftovers, project.pk, every=15)
        return not picture.orphans

    def _observe_workload(self, workload: Workload, scene: Scene) -> bool:
        run = workload.run
        assert run is not None
        if workload.state == State.RELEASING:
            self._note_pod(workload, run, scene)
            if not scene.objects:
                self._wake(wakeups.reconcile, workload.pk, every=1)
            return False

        controller = next(filter(controllers.is_controller, scene.objects), None)
        unsent = workload.reason == Reason.SUBMITTING
        if controller is None or is_deleting(controller) or controllers.has_drifted(controller):
            # This copy may only be behind, so a worker is asked to look for itself.
            if not unsent or (run.activated_at and scene.now - run.activated_at > timedelta(0, 1)):
                self._wake(wakeups.reconcile, workload.pk, every=1)
            if unsent or controller is None or is_deleting(controller):
                return False

        finding = diagnose(scene)
        if finding.status.state not in HOLDING:
            end_workload(workload, finding.status)
            return False
        self._note_pod(workload, run, scene)
        self._note_trouble(workload, run, finding.status)
        transition(workload, finding.status, **({"wait_until": None} if run.held_from else {}))
        if finding.needs_nudge:
            self._wake(wakeups.nudge, workload.pk, every=5)
        return workload.state == State.RUNNING and not controllers.has_drifted(controller)

    def _note_pod(self, workload: Workload, run: Run, scene: Scene) -> None:
        placed = [pod for pod in scene.pods if dig(pod, "spec", "nodeName")]
        if not placed:
            return
        pod = placed[-1]
        scheduled = moment(condition(pod, "PodScheduled").get("lastTransitionTime"))
        seen: dict[str, Any] = {
            "node": pod["spec"]["nodeName"],
            "held_from": run.held_from or scheduled or scene.now,
        }
        # The signal that stops a workload on request is not its exit code.
        if workload.is_active and not is_deleting(pod) and last_exit(pod):
            seen["exit_code"] = last_exit(pod).get("exitCode")
        _update(run, seen)

    def _note_trouble(self, workload: Workload, run: Run, status: Status) -> None:
        if status.reason in WASTEFUL:
            now = timezone.now()
            recovered = workload.state == State.RUNNING and now - workload.state_since > _RECOVERED
            if recovered or run.troubled_since is None:
                _update(run, {"troubled_since": now})

    def _wake(self, wake: Callable[[Key], None], key: Key, *, every: float) -> None:
        now = time.monotonic()
        self._quiet_until = {k: until for k, until in self._quiet_until.items() if until > now}
        if (wake, key) not in self._quiet_until:
            self._quiet_until[wake, key] = now + every
            wake(key)


def _update(run: Run, values: dict[str, Any]) -> None:
    if changed := {name: value for name, value in values.items() if getattr(run, name) != value}:
        Run.objects.filter(pk=run.pk, ended_at=None).update(**changed)
        for name, value in changed.items():
            setattr(run, name, value)

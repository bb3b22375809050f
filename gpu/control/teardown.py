"""Taking a run off the cluster. Nothing else gives entitlement back."""

from contextlib import suppress

from django.utils import timezone

from gpu.actions.admission import serve_queue
from gpu.actions.lifecycle import locked, releasing
from gpu.actions.transitions import storable, transition
from gpu.cluster.errors import ClusterError
from gpu.cluster.runs import LiveRun
from gpu.rules.controllers import is_controller
from gpu.rules.diagnosis import Scene, diagnose_cleanup
from gpu.rules.diagnosis.containers import last_exit
from gpu.rules.diagnosis.scene import node_is_lost
from gpu.rules.objects import Obj, controller_of, created, is_deleting, name_of, uid_of
from gpu.rules.ownership import of_kind

KEPT_LINES = 500
KEPT_BYTES = 64 * 1024


def tear_down(live: LiveRun) -> bool:
    """True once the run is confirmed gone."""
    try:
        remaining = _remove(live)
    except ClusterError:
        if live.run.may_have_pods:
            raise
        # It was never activated, so it holds nothing. An inert object, if there is one, is
        # removed as a leftover once the cluster answers.
        remaining = []
    if not remaining:
        _finish(live)
        return True
    workload = live.workload
    scene = Scene(timezone.now(), remaining, contact=workload.project.cluster.contact)
    transition(workload, diagnose_cleanup(scene) or releasing(workload.ending_status))
    return False


def _remove(live: LiveRun) -> list[Obj]:
    """Delete what is left, and return what a live read still finds."""
    objects = _read(live)
    if not live.run.preserved_at:
        _preserve(live, objects)
    roots = [obj for obj in objects if controller_of(obj) is None and not is_deleting(obj)]
    for obj in roots:
        # In the background, a pod can still appear after its owner has gone.
        owns_pods = is_controller(obj) or obj["kind"] == "ReplicaSet"
        live.kube.delete(obj, foreground=owns_pods)
    return _read(live) if roots else objects


def _read(live: LiveRun) -> list[Obj]:
    objects = live.objects()
    # Someone may have edited the labels away from an object that is ours by its UID.
    for wanted in live.run.manifest(live.identity):
        uid = live.run.uids.get(wanted["kind"])
        if uid and uid not in map(uid_of, objects):
            found = live.kube.get(wanted["kind"], live.identity.namespace, name_of(wanted))
            objects += [found] if found and uid_of(found) == uid else []
    return objects


def _preserve(live: LiveRun, objects: list[Obj]) -> None:
    run, pods = live.run, sorted(of_kind(objects, "Pod"), key=created)
    if pods:
        run.exit_code = last_exit(pods[-1]).get("exitCode", run.exit_code)
    if not any(map(node_is_lost, pods)):
        # A log that cannot be read must not keep a GPU from being given back.
        with suppress(ClusterError):
            run.log_tail = storable(live.log(pods, lines=KEPT_LINES, max_bytes=KEPT_BYTES) or "")
    run.preserved_at = timezone.now()
    run.save(update_fields=["exit_code", "log_tail", "preserved_at"])


def _finish(live: LiveRun) -> None:
    with locked(live.workload) as workload:
        run = workload.run
        if run is None or run.pk != live.run.pk or run.ended_at:
            return
        run.ended_at = timezone.now()
        run.held_until = run.ended_at if run.held_from else None
        run.save(update_fields=["ended_at", "held_until"])
        transition(workload, workload.ending_status, ending=None, due_at=None)
        serve_queue(workload.project)

"""Removing a run from the cluster. This is the only place where its entitlement is given back."""

from contextlib import suppress
from dataclasses import asdict, replace

from django.utils import timezone

from gpu.actions import enqueue
from gpu.actions.workloads.admission import serve_queue
from gpu.actions.workloads.lifecycle import locked, releasing
from gpu.actions.workloads.rightsizing import complete_switch
from gpu.actions.workloads.transitions import as_fields, storable, transition
from gpu.controllers.logs.closing import MAX_DELETE_DELAY, closing_logs
from gpu.controllers.watcher.ledger import close_run, note_live_read
from gpu.controllers.workload.replacements import requeue
from gpu.controllers.workload.runs import note_commit, note_pods, update_run
from gpu.controllers.workload.uploads import distrust_copy, remove_unused_copies
from gpu.kube.errors import ClusterError
from gpu.kube.runs import LiveRun, LogRequest
from gpu.models import NamespaceStatus, ScheduledStop, UploadCopy, Workload
from gpu.rules.diagnosis import diagnose_cleanup, gangs, job_outcome
from gpu.rules.diagnosis.snapshots import node_is_lost
from gpu.rules.kube.activation import DISK_KIND
from gpu.rules.kube.objects import Obj, controller_of, is_deleting, name_of, uid_of
from gpu.rules.kube.ownership import of_kind
from gpu.rules.states import Kind, Reason, State
from gpu.rules.workloads.logs import TailIndex

#: The tail of one log is also saved on the run's row, and is shown while the log store is down.
_LOG_TAIL = LogRequest(lines=500, max_bytes=64 * 1024, patience=MAX_DELETE_DELAY)


def tear_down(live: LiveRun) -> bool:
    """Return True once the run is confirmed gone, and any disk marked for deletion is deleted."""
    if live.workload.is_holding and not _end_run(live):
        return False
    doomed = Workload.objects.filter(pk=live.workload.pk, disk=Workload.Disk.DOOMED)
    for wanted in of_kind(live.manifest, DISK_KIND):
        if doomed.exists():
            disk = live.kube.get(DISK_KIND, live.identity.namespace, name_of(wanted))
            if disk and live.identity.made(disk):
                live.kube.delete(disk)
            doomed.update(disk="")
            enqueue.project_changed(live.workload.project_id)
    return True


def _end_run(live: LiveRun) -> bool:
    try:
        remaining = _remove(live)
    except ClusterError:
        if live.run.may_have_pods:
            raise
        # The run was never activated, so it holds nothing. Any suspended object is removed as an
        # orphan once the cluster answers.
        remaining = []
    if remaining:
        blocked = diagnose_cleanup(live.snapshot(remaining))
        transition(live.workload, blocked or releasing(live.workload.ending_status))
    else:
        if live.workload.ending_status.reason == Reason.REMOVED_OUTSIDE:
            distrust_copy(live)
        _finish(live)
        if upload_id := live.run.definition.upload:
            remove_unused_copies(UploadCopy.objects.filter(upload__pk=upload_id))
    return not remaining


def _remove(live: LiveRun) -> list[Obj]:
    """Delete what is left, and return what a live read still finds."""
    began, objects = timezone.now(), _read(live)
    note_live_read(live.workload, live.run, replace(live.snapshot(objects), now=began))
    if not live.run.preserved_at:
        _keep_outcome(live, objects)
        _save_logs(live, objects)
    elif live.run.definition.grace_period:
        _save_shutdown_output(live, objects)
    roots = [obj for obj in objects if controller_of(obj) is None and not is_deleting(obj)]
    for obj in roots:
        # With background deletion, a pod can still be created after its owner has gone.
        live.kube.delete(obj, foreground=obj["kind"] != "ResourceClaimTemplate")
    return _read(live) if roots else objects


def _keep_outcome(live: LiveRun, objects: list[Obj]) -> None:
    """Let a job that had finished before its preemption end with its result, and not run again."""
    workload = live.workload
    if workload.kind != Kind.JOB or workload.ending_status.reason != Reason.PREEMPTED:
        return
    snapshot = replace(live.snapshot(objects), runtimes=live.run.runtimes)
    if (outcome := job_outcome(snapshot)) and not gangs.retry_after(snapshot, outcome):
        update_run(live.run, exit_code=outcome.exit_code)
        transition(workload, releasing(outcome.status), ending=as_fields(outcome.status))


def _read(live: LiveRun) -> list[Obj]:
    objects = live.objects()
    # Also read by recorded UID, in case someone has removed an object's labels.
    seen = set(map(uid_of, objects))
    unseen = (obj for obj in live.manifest if live.run.uids.get(obj["kind"]) not in seen)
    return objects + list(filter(None, map(live.recorded, unseen)))


def _save_logs(live: LiveRun, objects: list[Obj]) -> None:
    run, pods = live.run, of_kind(objects, "Pod")
    note_pods(run, live.snapshot(objects))
    run.log_marks = asdict(TailIndex(live.default_worker(pods)))
    with closing_logs(live, pods):
        try:
            if not any(map(node_is_lost, pods)):
                if (kept := live.log(pods, _LOG_TAIL)).text:
                    run.log_tail, run.log_marks = storable(kept.text), asdict(kept.marks)
                note_commit(live, pods)
        except ClusterError as error:
            run.log_tail = storable(f"The portal could not read the log: {error.message}\n")
    run.preserved_at = timezone.now()
    run.save(update_fields=["log_tail", "log_marks", "preserved_at"])


def _save_shutdown_output(live: LiveRun, objects: list[Obj]) -> None:
    """Save what the container prints in its grace period, which shows if it checkpointed."""
    pods = [pod for pod in of_kind(objects, "Pod") if not node_is_lost(pod)]
    with suppress(ClusterError):
        if (kept := live.log(pods, _LOG_TAIL)).text:
            update_run(live.run, log_tail=storable(kept.text), log_marks=asdict(kept.marks))


def _finish(live: LiveRun) -> None:
    with locked(live.workload) as workload:
        run = workload.run
        if run is None or run.pk != live.run.pk or run.ended_at:
            return
        run.ended_at = timezone.now()
        # Once this is saved, the watcher writes no more ledger entries for the run.
        run.save(update_fields=["ended_at"])
        run.held_from, run.held_until = close_run(workload, run)
        run.save(update_fields=["held_from", "held_until"])
        ending, disk = workload.ending_status, workload.disk
        # If no run ever started, the disk holds only the image and can be deleted.
        if disk and ending.state == State.FAILED and not workload.runs.exclude(held_from=None):
            disk = Workload.Disk.DOOMED
        due = enqueue.next_due() if disk == Workload.Disk.DOOMED else None
        over = ScheduledStop.objects.filter(reason=Reason.GRANT_ENDED, run__project=run.project_id)
        if run.definition.booking or over.exists():
            # The quota may have kept room for this run. See `QuotaSnapshot.wanted_quota`.
            NamespaceStatus.objects.filter(project=run.project_id).update(sync_due_at=run.ended_at)
        transition(workload, ending, ending=None, due_at=due, disk=disk)
        requeue(workload)
        complete_switch(workload)
        serve_queue(workload.project)
        if live.workload.product.lend_idle:
            enqueue.review_product(workload.product_id)

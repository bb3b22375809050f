"""Updating a run's row from its observed pods."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from django.db import connection

from gpu.actions import enqueue
from gpu.kube.errors import ClusterError
from gpu.kube.runs import LiveRun
from gpu.models import Run
from gpu.rules.diagnosis import RunSnapshot
from gpu.rules.diagnosis.containers import container_of, last_exit
from gpu.rules.diagnosis.gangs import all_placed_at
from gpu.rules.diagnosis.machines import address_of_machine
from gpu.rules.diagnosis.node_faults import pod_history_of
from gpu.rules.diagnosis.outcomes import runtimes_to_keep
from gpu.rules.diagnosis.snapshots import PodHistory
from gpu.rules.kube.objects import Obj, dig, is_deleting, name_of, placed_at
from gpu.rules.states import Kind
from gpu.rules.storage.sources import commit_in

#: `jsonb_populate_record` takes a column that a run's changes leave out from the row as it is.
_UPDATE_UNLOCKED = """
    UPDATE gpu_run AS run SET ({columns}) = (
        SELECT {columns} FROM jsonb_populate_record(run, %s::jsonb -> run.id::text)
    )
    WHERE id IN (
        SELECT id FROM gpu_run WHERE id = ANY(%s::uuid[]) AND ended_at IS NULL
        FOR NO KEY UPDATE SKIP LOCKED
    )
    RETURNING id
"""


def update_run(run: Run, **values: Any) -> None:
    """Write only what has changed, and never to a run that has ended."""
    if changed := _differing(run, values):
        Run.objects.filter(pk=run.pk, ended_at=None).update(**changed)
        vars(run).update(changed)


def update_runs(values: Mapping[Run, Mapping[str, Any]]) -> None:
    """Like `update_run`, for many runs in one statement."""
    changes = {run: changed for run, own in values.items() if (changed := _differing(run, own))}
    if not changes:
        return
    columns = ", ".join(sorted({f'"{name}"' for changed in changes.values() for name in changed}))
    by_id = {str(run.pk): changed for run, changed in changes.items()}
    with connection.cursor() as cursor:
        sql = _UPDATE_UNLOCKED.format(columns=columns)
        cursor.execute(sql, [json.dumps(by_id, default=str), list(by_id)])
        written = {pk for (pk,) in cursor.fetchall()}
    for run, changed in changes.items():
        if run.pk in written:
            vars(run).update(changed)
        else:
            # Waiting for its lock while holding the others' could deadlock.
            update_run(run, **changed)


def _differing(run: Run, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if getattr(run, name) != value}


def note_pods(run: Run, snapshot: RunSnapshot) -> None:
    update_run(run, **pod_fields(run, snapshot))


def pod_fields(run: Run, snapshot: RunSnapshot) -> dict[str, Any]:
    """Return the fields of the run that say where its pods are."""
    placed = [pod for pod in snapshot.pods if dig(pod, "spec", "nodeName")]
    held = sorted(filter(None, (dig(pod, "spec", "nodeName") for pod in snapshot.live_pods)))
    partial_nodes = held if len(held) < snapshot.definition.workers else []
    # Workers that start together count as placed only from when the last of them has a node.
    if snapshot.placement_timeout and not run.held_from:
        since = all_placed_at(placed, snapshot)
    else:
        since = min((placed_at(pod) or snapshot.now for pod in placed), default=None)
    if since is None:
        return {"partial_nodes": partial_nodes, "pod": "", "address": ""}
    newest = placed[-snapshot.definition.workers :]
    seen: dict[str, Any] = {
        "partial_nodes": partial_nodes,
        "node": ", ".join(sorted({pod["spec"]["nodeName"] for pod in newest}))[:253],
        "pods": {name_of(pod): pod["spec"]["nodeName"] for pod in _latest(placed, snapshot)},
        "held_from": run.held_from or since,
    }
    if snapshot.definition.kind == Kind.VM:
        seen["address"] = address_of_machine(snapshot)[:64]
    elif snapshot.definition.port:
        # Once a pod is terminating, its IP address may be given to another pod.
        serving = placed[-1] in snapshot.live_pods
        seen["pod"] = name_of(placed[-1]) if serving else ""
        seen["address"] = (serving and dig(placed[-1], "status", "podIP")) or ""
    # A job's exit code comes from its outcome. The exit of a pod that is being deleted is ignored.
    ended = last_exit(placed[-1])
    if (
        snapshot.definition.kind in (Kind.SERVICE, Kind.NOTEBOOK)
        and ended
        and not is_deleting(placed[-1])
    ):
        seen["exit_code"] = ended.get("exitCode")
    return seen


def _latest(placed: list[Obj], snapshot: RunSnapshot) -> list[Obj]:
    """Return the newest pods, as many as there are workers, preferring live ones.

    One worker's retries must not displace the running pod of another worker.
    """
    live = set(map(name_of, snapshot.live_pods))
    return sorted(placed, key=lambda pod: name_of(pod) in live)[-snapshot.definition.workers :]


def note_runtimes(run: Run, snapshot: RunSnapshot, departed: Sequence[Obj]) -> RunSnapshot:
    """Record how long a job's ended pods ran, and return the snapshot with those runtimes."""
    if snapshot.definition.kind != Kind.JOB or not snapshot.definition.retries:
        return snapshot
    update_run(run, runtimes=run.replacement.runtimes | runtimes_to_keep(snapshot, departed))
    return replace(snapshot, runtimes=run.runtimes)


def note_history(run: Run, snapshot: RunSnapshot, departed: Sequence[Obj] = ()) -> RunSnapshot:
    """Save the pod history, which must outlast the pods, and return the snapshot with it."""
    history = pod_history_of(replace(snapshot, history=run.history), departed)
    update_run(run, **history_fields(run, history, snapshot.now))
    return replace(snapshot, history=history, replacement=run.replacement)


def history_fields(run: Run, history: PodHistory, now: datetime) -> dict[str, Any]:
    """Return the fields of the run that have to change for it to have this history."""
    if history == (before := run.history):
        return {}
    is_new_fault = history.faults.keys() - before.faults.keys()
    return {"pod_history": asdict(history)} | ({"node_fault_at": now} if is_new_fault else {})


def note_commit(live: LiveRun, pods: Sequence[Obj]) -> None:
    """Record the source's commit, which the checkout prints as the first line of the log."""
    started = [pod for pod in pods if last_exit(pod) or dig(container_of(pod), "state", "running")]
    if started and live.run.definition.source and not live.run.commit:
        with suppress(ClusterError):
            update_run(live.run, commit=commit_in(live.kube.log_head(started[0], 4096)))
        if live.run.commit:
            enqueue.project_changed(live.workload.project_id)

"""When the portal starts, withdraws and retries the workers of a plain Indexed Job."""

from dataclasses import asdict, replace
from datetime import timedelta

import pytest

from gpu.rules.catalog.products import Replacement, Withdrawal
from gpu.rules.diagnosis import RunSnapshot, diagnose, gangs, job_outcome
from gpu.rules.kube.objects import placed_at
from gpu.rules.states import Reason
from gpu.rules.usage.ledger import spans_in
from tests.support.data.builders import definition
from tests.support.data.run_snapshots import NOW, ago, obj

JOB = obj("Job", "job", spec={})
FAILED_JOB = JOB | {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}
AT_GATE = {
    "waiting": {"reason": "CreateContainerConfigError", "message": 'secret "workers-a-1" not found'}
}
STARTED = {"startedAt": ago(5)}
WITHDRAWAL = Withdrawal(1, "", "", lacked_gpus=True, jitter=1)


def worker(rank, state=AT_GATE, placed=10, **status):
    pod = obj("Pod", f"pod-{rank}", spec={"containers": []}, status=status)
    pod["metadata"]["labels"] = {"batch.kubernetes.io/job-completion-index": str(rank)}
    if placed is None:
        scheduled = {"status": "False", "reason": "Unschedulable", "message": "Insufficient a/gpu"}
    else:
        scheduled = {"status": "True", "lastTransitionTime": ago(placed)}
        pod["spec"]["nodeName"] = "node"
        status |= {"podIP": f"10.0.0.{rank}", "containerStatuses": [{"state": state}]}
    status["conditions"] = [{"type": "PodScheduled", **scheduled}]
    return pod


def second_pod(rank, **options):
    """The Job controller makes one if its cache is behind, and deletes it a moment later."""
    pod = worker(rank, **options)
    pod["metadata"] |= {"name": "second", "uid": "second"}
    return pod


def exited(rank, code):
    ended = {"exitCode": code, "reason": "Error", "startedAt": ago(9), "finishedAt": ago(1)}
    return worker(rank, {"terminated": ended}, phase="Failed" if code else "Succeeded")


def snapshot(*objects, retries=0, **parts):
    wanted = definition(kind="job", workers=2, retries=retries, max_runtime=3600)
    return RunSnapshot(NOW, objects, definition=wanted, **{"placement_timeout": 60} | parts)


def withdrawal_in(seen):
    return gangs.withdrawal_in(seen, job_outcome(seen), Reason.WAITING_FOR_GPU, 0.5)


UNPLACED, LONG_PLACED = worker(1, placed=None), worker(0, placed=60)
EVICTED = worker(1, phase="Failed", reason="Evicted")
WITHDRAWN = {
    "one has waited the whole timeout": snapshot(JOB, LONG_PLACED, UNPLACED),
    "the other's pod was never made": snapshot(JOB, LONG_PLACED),
    "one was evicted before they started": snapshot(FAILED_JOB, worker(0), EVICTED),
}
KEPT = {
    "there is time left": snapshot(JOB, worker(0, placed=59), UNPLACED),
    "none holds a node": snapshot(JOB, worker(0, placed=None), UNPLACED),
    "all have a node": snapshot(JOB, LONG_PLACED, worker(1, {"waiting": {}})),
    "one has finished and is gone": snapshot(JOB, LONG_PLACED, gate_is_open=True),
    "one was evicted after they started": snapshot(FAILED_JOB, EVICTED, gate_is_open=True),
    "one is seen to have started": snapshot(FAILED_JOB, worker(0, {"running": STARTED}), EVICTED),
    "Kueue places them": snapshot(JOB, LONG_PLACED, UNPLACED, placement_timeout=0),
}


@pytest.mark.parametrize("case", [*WITHDRAWN, *KEPT])
def test_workers_are_withdrawn_only_while_none_can_have_started(case):
    assert bool(withdrawal_in((WITHDRAWN | KEPT)[case])) == (case in WITHDRAWN)


def test_the_gate_opens_only_when_every_worker_could_start():
    unpullable = worker(1, {"waiting": {"reason": "ErrImagePull"}})
    assert not gangs.may_start(snapshot(JOB, worker(0), UNPLACED))
    assert not gangs.may_start(snapshot(JOB, worker(0), unpullable))
    assert diagnose(snapshot(JOB, worker(0), unpullable)).status.reason == "image_pull_failed"
    ready = snapshot(JOB, worker(1), worker(0))
    assert gangs.may_start(ready)
    assert gangs.worker_addresses(ready) == ["10.0.0.0", "10.0.0.1"]
    assert diagnose(ready).status.reason == "starting"


def test_a_partly_placed_job_says_why_it_waits_and_when_it_is_withdrawn():
    status = diagnose(snapshot(JOB, worker(0), UNPLACED)).status
    assert status.reason == "waiting_for_gpu"
    assert "room for 1 of its 2 workers" in status.message
    assert "After 1 minute" in status.message


def test_workers_are_charged_from_when_the_last_one_has_a_node():
    assert spans_in(snapshot(JOB, LONG_PLACED, UNPLACED)) == []
    complete = NOW - timedelta(seconds=10)
    spans = spans_in(snapshot(JOB, LONG_PLACED, worker(1)), held_from=complete)
    assert [span.start for span in spans] == [complete, complete]
    # A run can be stopped before the watcher has recorded that time.
    first, last = spans_in(snapshot(JOB, LONG_PLACED, worker(1)))
    assert first.start == last.start == placed_at(worker(1)) > placed_at(LONG_PLACED)


def test_two_pods_of_one_worker_do_not_stand_for_two_workers():
    pods = (LONG_PLACED, second_pod(0, placed=30), UNPLACED)
    assert spans_in(snapshot(JOB, *pods)) == []
    assert gangs.is_overdue(snapshot(JOB, *pods))
    assert "room for 1 of its 2 workers" in diagnose(snapshot(JOB, *pods)).status.message
    pulling = worker(1, {"waiting": {"reason": "ContainerCreating"}})
    assert not gangs.may_start(snapshot(JOB, worker(0), second_pod(0), pulling))


def test_no_pod_is_charged_from_before_it_had_a_node():
    late, complete = second_pod(1, placed=4), placed_at(worker(1))
    spans = spans_in(snapshot(JOB, worker(0), worker(1), late), held_from=complete)
    assert [span.start for span in spans] == [complete, complete, placed_at(late)]


@pytest.mark.parametrize(("attempts", "is_retried"), [(0, True), (1, True), (2, False)])
def test_a_failed_attempt_uses_one_retry_for_all_workers(attempts, is_retried):
    parts = {"retries": 2, "gate_is_open": True, "replacement": Replacement(attempts=attempts)}
    seen = snapshot(FAILED_JOB, exited(0, 1), exited(1, 1), **parts)
    assert bool(gangs.retry_after(seen, job_outcome(seen))) == is_retried


def test_withdrawals_in_a_row_are_counted():
    again = Replacement(withdrawal=asdict(WITHDRAWAL))
    assert withdrawal_in(snapshot(JOB, LONG_PLACED, UNPLACED, replacement=again)).count == 2


@pytest.mark.parametrize(
    ("changes", "has_room", "seconds"),
    [
        ({}, False, 10),
        ({"jitter": 0}, False, 2.5),
        ({"count": 3}, False, 40),
        ({"count": 5000}, False, 300),
        ({"count": 5000}, True, 10),
        ({"count": 5000, "lacked_gpus": False}, True, 300),
    ],
)
def test_the_pause_doubles_and_is_cut_short_by_free_gpus(changes, has_room, seconds):
    backoff = gangs.Backoff(replace(WITHDRAWAL, **changes))
    assert backoff.length(has_room=has_room) == timedelta(seconds=seconds)

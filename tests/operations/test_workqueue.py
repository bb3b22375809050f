import math

from gpu.controllers.watcher.workqueue import WorkQueue

MANY = [f"project-{number}" for number in range(500)]


def test_a_changed_namespace_goes_ahead_of_hundreds_of_timed_ones():
    workqueue = WorkQueue()
    workqueue.note_time(MANY, now=1)
    workqueue.note_changes(["changed"], now=1)
    assert workqueue.take(now=1) == {"changed", *MANY[:5]}
    assert workqueue.take(now=1) == set()
    assert workqueue.take(now=workqueue.next_batch_at) == set(MANY[5:10])


def test_a_burst_is_observed_in_batches_and_loses_no_change():
    workqueue = WorkQueue()
    workqueue.note_observed("crowded", now=1, pause=math.inf, unsettled=104)
    workqueue.note_observed("other", now=1, pause=math.inf, unsettled=1)
    workqueue.note_changes(["crowded", "other"], now=1)
    assert workqueue.take(now=1) == {"other"}
    assert workqueue.next_batch_at == 1.3
    assert workqueue.take(now=1.3) == {"crowded"}
    workqueue.note_time(["crowded"], now=1000)
    assert workqueue.next_batch_at == math.inf


def test_after_a_gap_the_queue_is_behind_until_every_namespace_is_observed():
    workqueue, seen = WorkQueue(), set()
    workqueue.note_gap(MANY)
    workqueue.note_changes(["later"], now=1)
    while workqueue.is_behind(now=1):
        seen |= workqueue.take(now=1)
    assert seen >= set(MANY)


def test_the_queue_is_behind_once_a_change_has_waited_too_long():
    workqueue = WorkQueue()
    workqueue.note_changes(["one"], now=1)
    workqueue.note_changes(["one"], now=12)
    assert (workqueue.is_behind(now=2), workqueue.is_behind(now=12)) == (False, True)

"""A worker's threads are shared between clusters, and a task over the limit is sent again."""

from contextlib import ExitStack, suppress

from gpu.controllers.bulkhead import Bulkhead


def start(bulkhead, running, cluster, tasks, resent):
    """Offer the tasks, and return how many run. They go on until `running` is closed."""
    slots = (bulkhead.slot(cluster, task, lambda task=task: resent.append(task)) for task in tasks)
    return sum(map(running.enter_context, slots))


def test_each_silent_cluster_takes_half_of_what_is_left_and_a_last_one_still_gets_a_thread():
    bulkhead = Bulkhead(threads=16)
    with ExitStack() as running:
        held = [start(bulkhead, running, cluster, range(100), []) for cluster in "abcde"]
    assert held == [8, 4, 2, 1, 1]


def test_a_task_is_set_aside_once_and_sent_again_in_order_when_its_cluster_has_room():
    bulkhead, resent = Bulkhead(threads=4), []
    with ExitStack() as running:
        assert start(bulkhead, running, "a", [1, 2, 3, 4, 3, 3], resent) == 2
        with ExitStack() as other:
            assert start(bulkhead, other, "b", [5], resent) == 1
        assert resent == []
        assert list(filter(bulkhead.has, range(6))) == [1, 2, 3, 4]
    assert resent == [3, 4]
    assert not any(map(bulkhead.has, range(6)))


def test_a_task_that_fails_gives_up_its_thread():
    bulkhead, resent = Bulkhead(threads=2), []
    with suppress(ZeroDivisionError), ExitStack() as running:
        start(bulkhead, running, "a", [1, 2], resent)
        raise ZeroDivisionError
    assert resent == [2]
    with ExitStack() as running:
        assert start(bulkhead, running, "a", resent, []) == 1

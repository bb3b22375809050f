from datetime import timedelta

from celery.utils.serialization import get_pickleable_exception

from gpu.actions import enqueue
from gpu.controllers.periodic.resync import resync
from gpu.controllers.workload.reconcile import reconcile
from gpu.kube.errors import ClusterError
from gpu.models import Workload


def test_a_task_is_sent_again_only_if_it_cannot_still_be_in_the_queue(cast, clock, monkeypatch):
    old, recent = cast.launch("old"), cast.launch("recent")
    Workload.objects.filter(pk=old.pk).update(due_at=clock.after(seconds=-8))
    Workload.objects.filter(pk=recent.pk).update(due_at=clock.after(seconds=-1))
    sent = []
    monkeypatch.setattr(enqueue, "reconcile", sent.append)

    resync(waited=timedelta(seconds=5))
    assert sent == [old.pk]
    resync()
    assert sent == [old.pk, old.pk, recent.pk]
    resync(is_in_hand={old.pk}.__contains__)
    assert sent[3:] == [recent.pk]


def test_a_workload_with_nothing_left_on_the_cluster_is_not_sent_for_ever(cast, clock, monkeypatch):
    gone = cast.stopped("gone")
    Workload.objects.filter(pk=gone.pk).update(due_at=clock.after(seconds=-8))
    sent = []
    monkeypatch.setattr(enqueue, "reconcile", sent.append)

    resync()
    reconcile(gone.pk)
    resync()

    assert sent == [gone.pk]


def test_celery_can_tell_that_a_task_failed_with_a_cluster_error():
    assert isinstance(get_pickleable_exception(ClusterError(404, "Gone.")), ClusterError)

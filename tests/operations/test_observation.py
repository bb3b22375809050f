"""What the watcher reads and writes for a change. The objects are built here, not watched."""

import math
import time
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gpu.actions import enqueue
from gpu.controllers.logs import collector
from gpu.controllers.logs.keeping import POLL, quiet_pause
from gpu.controllers.watcher import observation
from gpu.controllers.watcher.configuration import Configuration, digest_of
from gpu.controllers.watcher.inventory import Inventory
from gpu.controllers.watcher.observation import Observer
from gpu.controllers.watcher.observed_runs import NamespaceContents
from gpu.controllers.workload.runs import update_runs
from gpu.kube.watch.urgency import Urgency, urgency_of
from gpu.models import Budget, Cluster, Grant, Hold, Product, Project, Run
from gpu.rules.kube.ownership import INSTALLATION_LABEL, RUN_LABEL
from tests.support.data.run_snapshots import obj

TYPES = ("Deployment", "ReplicaSet", "Pod", "ResourceClaim", "ResourceClaimTemplate", "Event")


def labelled(kind, run="run", **parts):
    made = obj(kind, f"{kind}-{run}", **parts)
    made["metadata"]["labels"] = {INSTALLATION_LABEL: "ours", RUN_LABEL: str(run)}
    return made


class Watched:
    """The project's namespace, as the watcher's cache would have it."""

    def __init__(self, cast, monkeypatch):
        Grant.objects.update(count=20)
        self._cast, self.objects, self.departed, self._tracked = cast, {}, [], []
        self.observer = Observer("ours", lambda *_: "", Inventory(cast.cluster.pk, "ours", None))
        self.observer.catalog = Configuration(cast.cluster).catalog
        self.project = Project.objects.with_status().get(pk=cast.project.pk)
        track = observation.track

        def recording(workload, *rest):
            self._tracked.append(workload.name)
            return track(workload, *rest)

        monkeypatch.setattr(observation, "track", recording)

    def launch(self, name, *, ready, **spec):
        workload = self._cast.launch(name, **spec)
        self.put(labelled("Deployment", workload.run_id, spec={"replicas": 1}))
        self.put_pod(workload, ready=ready)
        return workload

    def put(self, made):
        self.objects[made["metadata"]["uid"]] = made

    def put_pod(self, workload, *, ready):
        state = {"running": {}} if ready else {"waiting": {"reason": "ContainerCreating"}}
        status = {
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [{"name": "workload", "state": state}],
        }
        spec = {"nodeName": "node-1", "containers": []}
        pod = labelled("Pod", workload.run_id, spec=spec, status=status)
        owner = {"kind": "ReplicaSet", "uid": "unseen", "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
        self.put(pod)

    def observe(self, after=0):
        """Return the names of the workloads that were looked at."""
        snapshot = {kind: [o for o in self.objects.values() if o["kind"] == kind] for kind in TYPES}
        contents = {self.project: NamespaceContents(snapshot, self.departed, "ours")}
        self._tracked.clear()
        with CaptureQueriesContext(connection) as queries:
            outcomes = self.observer.observe(contents, time.monotonic() + after)
        self.outcome, self.queries = outcomes[self.project], [each["sql"] for each in queries]
        return sorted(self._tracked)


@pytest.fixture
def watched(cast, monkeypatch):
    return Watched(cast, monkeypatch)


def test_only_the_run_that_has_changed_is_observed(cast, watched):
    watched.launch("old", ready=True)
    new = watched.launch("new", ready=False)
    assert (watched.observe(), watched.outcome.unsettled) == (["new", "old"], 1)
    assert (watched.observe(), len(watched.queries)) == ([], 1)

    watched.put_pod(new, ready=True)
    assert watched.observe() == ["new"]
    assert (cast.states(), watched.outcome) == ({"old": "running", "new": "running"}, (math.inf, 0))
    assert not [sql for sql in watched.queries[1:] if 'FROM "gpu_workload"' in sql]


def test_a_worker_is_asked_for_the_commit_as_soon_as_a_checkout_runs(watched, monkeypatch):
    source = {"url": "https://git.example/a.git"}
    workload = watched.launch("cloned", ready=True, source=source, command="./serve")
    sent = []
    monkeypatch.setattr(enqueue, "reconcile", sent.append)
    watched.observe()
    assert sent == [workload.pk]


def test_a_run_that_waits_is_observed_again_when_its_timer_expires(watched):
    watched.launch("running", ready=True)
    watched.launch("waiting", ready=False)
    watched.observe()
    assert watched.observe(after=2) == ["waiting"]
    assert len(watched.queries) == 1


def test_an_event_a_deletion_or_an_unmanaged_object_counts_as_a_change(cast, watched):
    one, _ = (watched.launch(name, ready=True) for name in ("one", "two"))
    watched.observe()
    watched.put(obj("Event", "event", involvedObject={"uid": f"Pod-{one.run_id}"}))
    assert watched.observe() == ["one"]
    watched.departed.append(watched.objects.pop(f"Pod-{one.run_id}"))
    assert watched.observe() == ["one"]
    assert cast.states() == {"one": "pending", "two": "running"}
    watched.put(obj("ReplicaSet", "someone-elses"))
    assert watched.observe() == ["one", "two"]


def test_a_burst_takes_one_write_for_its_runs_and_one_for_the_ledger(watched):
    watched.observe()
    for number in range(5):
        watched.launch(f"w{number}", ready=True)
    watched.observe()
    statements = [sql.replace('"', "").split()[:3] for sql in watched.queries]
    assert sum(words[:2] == ["UPDATE", "gpu_run"] for words in statements) == 1
    assert statements.count(["INSERT", "INTO", "gpu_hold"]) == 1
    assert (Run.objects.filter(node="node-1").count(), Hold.objects.count()) == (5, 5)


def test_a_restart_has_no_budget_reviewed_unless_its_hours_have_changed(cast, watched):
    def is_reviewed_after_restart():
        Budget.objects.update(review_at=None)
        watched.observer.ledger.resume(cast.cluster.pk)
        watched.observer.forget([cast.project.namespace])
        watched.observe()
        return Budget.objects.get().review_at is not None

    Budget.objects.create(project=cast.project, gpu_hours=100)
    workload = watched.launch("steady", ready=True)
    assert [is_reviewed_after_restart(), is_reviewed_after_restart()] == [True, False]
    assert Hold.objects.get().is_watched
    del watched.objects[f"Pod-{workload.run_id}"]
    assert is_reviewed_after_restart()


def test_one_workload_that_cannot_be_diagnosed_holds_up_no_other(cast, watched):
    broken, _ = (watched.launch(name, ready=True) for name in ("broken", "fine"))
    Run.objects.filter(pk=broken.run_id).update(scheduling={"unknown": 1})
    watched.observe()
    assert cast.states() == {"broken": "pending", "fine": "running"}


def test_a_batch_writes_each_runs_own_columns_and_none_of_an_ended_run(cast):
    Grant.objects.update(count=3)
    one, two, ended = (cast.launch(name).run for name in ("one", "two", "ended"))
    now = timezone.now()
    Run.objects.filter(pk=one.pk).update(node="written meanwhile")
    Run.objects.filter(pk=ended.pk).update(ended_at=now)
    update_runs(
        {one: {"held_from": now, "pods": {"p": "n"}}, two: {"node": "n"}, ended: {"node": "n"}}
    )
    assert list(Run.objects.values_list("node", "held_from", "pods")) == [
        ("written meanwhile", now, {"p": "n"}),
        ("n", None, {}),
        ("", None, {}),
    ]


@pytest.mark.parametrize(
    ("model", "change", "is_noticed"),
    [
        (Cluster, {"direct_pods": True}, True),
        (Product, {"memory_mib": 1}, True),
        (Project, {"local_queue": "team"}, True),
        (Project, {"name": "Other"}, False),
    ],
)
def test_the_configuration_is_read_again_only_if_it_has_changed(cast, model, change, is_noticed):
    before = digest_of(cast.cluster.pk)
    model.objects.update(**change)
    assert (digest_of(cast.cluster.pk) != before) == is_noticed


def test_the_log_collector_notices_new_credentials(cast, monkeypatch):
    monkeypatch.setattr(collector, "_CHECK_ACCESS_EVERY", 0)
    access = collector.ClusterAccess()
    assert [access.has_changed(), access.has_changed()] == [False, False]
    Cluster.objects.update(sealed_credentials="another")
    assert access.has_changed()


def test_the_log_collector_reads_runs_only_when_they_change(cast, django_assert_num_queries):
    cast.launch("service"), cast.launch("job", kind="job", command="x")
    due = collector.DueRuns()

    def taken(polled=True):
        due.refresh()
        return [live.workload.name for live in due.take(polled=polled)]

    assert taken() == []
    Run.objects.update(held_from=timezone.now() - timedelta(minutes=1))
    assert (taken(polled=False), taken()) == (["job"], ["service"])
    with django_assert_num_queries(1):
        assert taken() == []

    before = dict(due.versions)
    Run.objects.update(pods={"replacement": "node"})
    assert taken() == []
    assert all(due.versions[run] != version for run, version in before.items())
    Run.objects.update(ended_at=timezone.now())
    assert due.refresh() == before.keys()


@pytest.mark.parametrize(("runs", "seconds"), [(1, 30), (300, 30), (1200, 120), (10_000, 300)])
def test_quiet_logs_are_polled_less_often_only_where_there_are_many(runs, seconds):
    assert POLL + quiet_pause(runs) == seconds


def deployment(replicas, **status):
    return labelled("Deployment", spec={"replicas": replicas}, status=status)


@pytest.mark.parametrize(
    ("before", "after", "urgency"),
    [
        (None, deployment(0), Urgency.LATER),
        (deployment(0), deployment(1), Urgency.LATER),
        (None, deployment(1), Urgency.NOW),
        (deployment(1), deployment(0), Urgency.NOW),
        (deployment(1), deployment(1, conditions=[]), Urgency.NONE),
        (None, labelled("ReplicaSet"), Urgency.LATER),
        (None, labelled("Pod", spec={"nodeName": "n"}, status={"phase": "Pending"}), Urgency.LATER),
        (None, labelled("Pod", status={"startTime": "now"}), Urgency.NOW),
        (None, labelled("Pod", status={"phase": "Failed"}), Urgency.NOW),
        (
            None,
            labelled("Pod", status={"conditions": [{"type": "PodScheduled", "status": "False"}]}),
            Urgency.NOW,
        ),
        (None, obj("Pod", "unmanaged"), Urgency.NOW),
    ],
)
def test_only_the_steps_that_lead_to_another_change_are_postponed(before, after, urgency):
    assert urgency_of(before, after) is urgency

"""What the ledger records from the watcher's and the workers' observations, in any order."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gpu.controllers.watcher.ledger import LedgerWriter, close_run, note_live_read
from gpu.models import ClusterStatus, Hold, Run, Workload
from gpu.models.usage.ledger import backfill
from gpu.rules.diagnosis import RunSnapshot
from tests.support.data.builders import product_spec_of
from tests.support.data.ledger import held
from tests.support.data.run_snapshots import NOW
from tests.usage.pods import exited, pod, running


class Scenario:
    """Times are in seconds before `NOW`, as the pods' are."""

    def __init__(self, workload, monkeypatch):
        self.pk, self.writer, self._monkeypatch = workload.pk, LedgerWriter(), monkeypatch
        Run.objects.update(held_from=NOW - timedelta(seconds=100))
        self.at(0).restart()

    def at(self, seconds):
        self._monkeypatch.setattr(timezone, "now", lambda: NOW - timedelta(seconds=seconds))
        self.workload = Workload.objects.in_full().get(pk=self.pk)
        return self

    def confirm(self, seconds, *pods):
        """The cache has these pods, and is known to have been current at that time."""
        return self.writer.confirm(NOW - timedelta(seconds=seconds), pods)

    def watch(self, *pods, departed=()):
        run = str(self.workload.run_id)
        self.writer.note(self.workload.project, [self.workload], {run: pods}, {run: departed})
        return not self.writer.write()

    def read(self, *pods, took=0):
        began = timezone.now() - timedelta(seconds=took)
        note_live_read(self.workload, self.workload.run, RunSnapshot(began, pods))

    def restart(self):
        self.writer = LedgerWriter()
        self.writer.resume(self.workload.project.cluster_id)

    def ledger(self):
        rows = Hold.objects.order_by("pod_uid").values_list(
            "started_at", "ended_at", "is_estimated"
        )
        return [(*(t and (NOW - t).total_seconds() for t in row[:2]), row[2]) for row in rows]


@pytest.fixture
def scenario(cast, monkeypatch):
    return Scenario(cast.launch(), monkeypatch)


def stopped(at, **parts):
    return pod(phase="Failed", state=exited(99, at), **parts)


def test_the_time_between_an_eviction_and_the_next_pod_is_not_held(scenario):
    scenario.watch(pod("a"))
    scenario.watch(pod("b", placed=None), departed=[stopped(70, uid="a")])
    scenario.watch(pod("b", placed=20))
    assert scenario.ledger() == [(100, 70, False), (20, None, False)]


def test_a_pod_that_came_and_went_between_two_observations_counts(scenario):
    scenario.watch(departed=[stopped(70)])
    assert scenario.ledger() == [(100, 70, False)]


def test_each_worker_counts_for_its_own_gpus(cast, monkeypatch):
    cast.add_product(product_spec_of("whole", node_labels="a=b", per_node=4))
    cast.api("operator").patch("/api/v1/projects/lab/", {"local_queue": "team"})
    scenario = Scenario(
        cast.launch(product="it", kind="job", command="x", workers=2, gpus=3), monkeypatch
    )
    scenario.watch(stopped(70, uid="a", policy="Never"), pod("b", placed=90, policy="Never"))
    assert scenario.ledger() == [(100, 70, False), (90, None, False)]
    assert [hold.units for hold in Hold.objects.all()] == [3, 3]


def test_an_unchanged_pod_takes_no_query_and_after_a_restart_no_write(
    scenario, django_assert_num_queries
):
    scenario.watch(pod())
    with django_assert_num_queries(0):
        scenario.watch(pod())
    # A savepoint, the run's lock, its intervals, and the savepoint's release.
    scenario.writer = LedgerWriter()
    with django_assert_num_queries(4):
        scenario.watch(pod())
    assert scenario.ledger() == [(100, None, False)]


def test_a_launch_that_waits_for_a_node_takes_no_query(scenario, django_assert_num_queries):
    scenario.workload.run.held_from = None
    with django_assert_num_queries(0):
        scenario.watch(pod(placed=None))


def test_a_pod_that_vanished_unseen_ends_when_the_cache_was_last_known_to_be_current(scenario):
    scenario.at(95).watch(pod())
    scenario.confirm(80, pod())
    # The watch has died, and the watcher has not noticed.
    scenario.at(60).watch(pod())
    ClusterStatus.objects.update(observed_at=timezone.now())
    # Two watchers in a row list the pods, and die before they look at this project.
    for seconds in (30, 10):
        scenario.at(seconds).restart()
        scenario.confirm(seconds)
    scenario.at(0).watch()
    assert scenario.ledger() == [(100, 80, True)]


def test_a_new_watcher_confirms_nothing_until_it_has_resumed(scenario):
    scenario.watch(pod())
    scenario.confirm(80, pod())
    scenario.writer = LedgerWriter()
    scenario.confirm(10)
    scenario.read()
    assert scenario.ledger() == [(100, 80, True)]


def test_a_pod_that_is_seen_again_after_a_gap_was_there_all_along(scenario):
    scenario.at(95).watch(pod())
    scenario.at(50).restart()
    scenario.watch(pod())
    scenario.confirm(20, pod())
    scenario.at(0).restart()
    scenario.watch()
    assert scenario.ledger() == [(100, 20, True)]


def test_a_pod_in_a_cache_that_is_behind_is_no_proof_of_the_present(scenario):
    scenario.at(50).watch(pod())
    scenario.at(0).read()
    assert scenario.ledger() == [(100, 100, True)]


@pytest.mark.parametrize("cached", [[], [stopped(70)]], ids=["gone or unsynced", "ended"])
def test_an_end_that_the_watcher_has_not_written_yet_is_not_passed(scenario, cached):
    scenario.watch(pod())
    assert scenario.confirm(80, pod()) == set()
    assert scenario.confirm(60, *cached) == {scenario.workload.project.namespace}
    scenario.confirm(40, *cached)
    scenario.read()
    assert scenario.ledger() == [(100, 80, True)]


def test_a_pod_is_confirmed_again_once_its_namespace_has_synced(scenario):
    scenario.watch(pod())
    scenario.confirm(80)
    scenario.watch(pod())
    scenario.confirm(40, pod())
    scenario.read()
    assert scenario.ledger() == [(100, 40, True)]


@pytest.mark.parametrize(("current_at", "end"), [(60, (60, True)), (30, (40, False))])
def test_a_grace_period_is_charged_in_full_only_if_the_pod_is_known_to_have_outlived_it(
    scenario, current_at, end
):
    terminating = pod(deleted=70, state=running(90))
    scenario.watch(terminating)
    scenario.confirm(current_at, terminating)
    scenario.watch(terminating)
    scenario.read()
    assert scenario.ledger() == [(100, *end)]


@pytest.mark.parametrize(("last_read", "estimated"), [(1, False), (40, True)])
def test_with_no_watcher_a_run_ends_at_the_last_read_that_found_its_pod(
    scenario, last_read, estimated
):
    scenario.at(last_read).read(pod())
    scenario.at(0)
    span = close_run(scenario.workload, scenario.workload.run)
    assert span == (NOW - timedelta(seconds=100), NOW - timedelta(seconds=last_read))
    assert scenario.ledger() == [(100, last_read, estimated)]


def test_a_reported_end_replaces_an_estimate_and_a_stale_pod_does_not_reopen_it(scenario):
    scenario.at(90).read(pod())
    scenario.at(0).read()
    scenario.watch(departed=[stopped(70)])
    scenario.watch(pod())
    assert scenario.ledger() == [(100, 70, False)]


def test_a_read_that_began_before_a_pod_was_placed_does_not_end_its_interval(scenario):
    scenario.at(99).watch(pod())
    scenario.at(98).read(pod(placed=None), took=1.5)
    scenario.at(0).watch(departed=[stopped(70)])
    assert scenario.ledger() == [(100, 70, False)]


def test_a_slow_read_proves_that_a_pod_existed_only_when_the_read_began(scenario):
    scenario.at(1).read(pod(), took=9)
    scenario.at(0).read()
    assert scenario.ledger() == [(100, 10, True)]


def test_an_end_that_rests_on_the_cache_is_an_estimate_however_recent(scenario):
    scenario.at(95).watch(pod())
    scenario.confirm(1, pod())
    scenario.at(0).read()
    assert scenario.ledger() == [(100, 1, True)]


def test_nothing_is_entered_for_a_run_that_has_ended(scenario):
    Run.objects.update(ended_at=NOW)
    scenario.watch(pod())
    scenario.read(pod())
    assert scenario.ledger() == []


def test_sample_runs_are_entered_once_in_a_few_queries(cast, django_assert_num_queries):
    for _ in range(3):
        held(cast, NOW, units=2).delete()
    Run.objects.update(held_from=NOW - timedelta(hours=1), held_until=NOW)
    held(cast, NOW).delete()
    for _ in range(2):
        with django_assert_num_queries(3):
            backfill(Run.objects.all())
    assert list(Hold.objects.values_list("units", "ended_at", "is_sample")) == [(2, NOW, True)] * 3


def test_time_in_which_a_node_failed_to_start_a_pod_is_not_charged(scenario):
    scenario.watch(pod(phase="Pending"))
    assert scenario.ledger() == [(100, None, False)]
    Run.objects.update(pod_history={"faults": {"pod": {"node": "node", "refused": False}}})
    scenario.at(0).watch(pod(phase="Pending"))
    assert scenario.ledger() == [(100, 100, False)]
    scenario.watch(pod(state=running(30)))
    scenario.watch(pod(state=running(5), restartCount=2, lastState=exited(20, 10, 1)))
    assert scenario.ledger() == [(30, None, False)]

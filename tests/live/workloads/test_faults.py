"""An accepted launch happens exactly once, whichever process dies or message is lost."""

import pytest
import redis

from gpu.actions import enqueue
from gpu.models import Run
from tests.support.lab import ok
from tests.support.processes import frozen
from tests.support.waiting import eventually


def assert_exactly_one_set(lab):
    assert sorted(kind for kind, _ in lab.everything()) == [
        *("deployments", "pods", "replicasets", "resourceclaims", "resourceclaimtemplates")
    ]


NO_RIGHT = 'deployments.apps is forbidden: User "portal" cannot create resource "deployments"'
STEPS = [("POST", "/resourceclaimtemplates"), ("POST", "/deployments"), ("PATCH", "/deployments/")]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "path"), STEPS)
def test_a_lost_reply_still_gives_exactly_one_workload(shaky_lab, proxy, method, path):
    lost = proxy.lose_reply(method, path)
    shaky_lab.run()
    assert lost.hits == 1
    assert_exactly_one_set(shaky_lab)


@pytest.mark.slow
def test_a_worker_killed_between_two_creates_still_gives_exactly_one(shaky_lab, proxy, sandbox):
    second_create = proxy.hold("POST", "/deployments")
    workload = shaky_lab.launch()
    assert second_create.arrived.wait(30)
    assert [kind for kind, _ in shaky_lab.everything()] == ["resourceclaimtemplates"]

    sandbox.children["worker"].kill()
    shaky_lab.until(workload, "running")
    # The dead worker's request arrives after all.
    second_create.release()
    assert second_create.forwarded.wait(30)
    assert_exactly_one_set(shaky_lab)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "path"), STEPS)
def test_a_release_during_submission_leaves_nothing_behind(shaky_lab, proxy, method, path):
    step = proxy.hold(method, path)
    workload = shaky_lab.launch()
    assert step.arrived.wait(30)
    shaky_lab.act(workload, "release")
    step.release()

    shaky_lab.until(workload, "released")
    assert (shaky_lab.everything(), shaky_lab.line()["used"]) == ([], 0)


@pytest.mark.slow
def test_a_create_that_arrives_after_the_release_starts_nothing_and_is_removed(
    shaky_lab, proxy, sandbox
):
    late = proxy.hold("POST", "/deployments")
    workload = shaky_lab.launch()
    assert late.arrived.wait(30)
    shaky_lab.act(workload, "release")
    sandbox.children["worker"].kill()
    shaky_lab.until(workload, "released")

    orphan_scan = proxy.hold("GET", r"/deployments\?labelSelector")
    late.release()
    assert orphan_scan.arrived.wait(30)
    assert [d["spec"]["replicas"] for d in shaky_lab.objects("deployments")] == [0]
    assert shaky_lab.objects("pods") == []
    orphan_scan.release()
    eventually(lambda: shaky_lab.everything() == [])


@pytest.mark.slow
def test_a_deployment_deleted_before_its_activation_is_not_made_again(shaky_lab, proxy):
    activation = proxy.hold("PATCH", "/deployments/")
    workload = shaky_lab.launch()
    assert activation.arrived.wait(30)
    shaky_lab.kube.delete(shaky_lab.path("deployments", "demo"))
    activation.release()

    shaky_lab.until(workload, "released", "removed_outside")
    assert shaky_lab.everything() == []


@pytest.mark.parametrize(
    ("denials", "readiness"), [(1, {}), (2, {"/readyz": 500}), (2, {"/(readyz|version)": 403})]
)
@pytest.mark.slow
def test_an_api_server_that_has_not_read_its_roles_yet_fails_no_launch(
    shaky_lab, proxy, denials, readiness
):
    denial = proxy.answer("POST", "/deployments", 403, NO_RIGHT, times=denials)
    for path, status in readiness.items():
        proxy.answer("GET", f"^{path}$", status, times=None)
    workload = shaky_lab.launch()
    eventually(lambda: denial.hits == denials)
    proxy.clear()
    shaky_lab.until(workload, "running")


def test_a_right_that_a_ready_server_denies_fails_the_launch(shaky_lab, proxy):
    proxy.answer("POST", "/deployments", 403, NO_RIGHT, times=None)
    shaky_lab.until(shaky_lab.launch(), "failed", "rejected_by_cluster")


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (409, {"reason": "Conflict", "message": "Operation cannot be fulfilled on resourcequotas"}),
        (403, "deployments.apps is forbidden: not yet ready to handle request"),
        (429, "slow down"),
        (500, "etcd is busy"),
    ],
)
@pytest.mark.slow
def test_a_transient_refusal_is_retried(shaky_lab, proxy, status, body):
    refusal = proxy.answer("POST", "/deployments", status, body)
    shaky_lab.run()
    assert refusal.hits == 1


@pytest.mark.slow
def test_a_failed_read_does_not_confirm_a_release(shaky_lab, proxy):
    workload = shaky_lab.run()
    proxy.answer("GET", r"/resourceclaims\?labelSelector", 503, times=None)
    shaky_lab.act(workload, "release")
    eventually(lambda: "has not confirmed" in shaky_lab.get(workload)["message"])
    assert shaky_lab.line()["used"] == 1

    proxy.clear()
    shaky_lab.until(workload, "released")


@pytest.mark.slow
def test_a_watcher_that_restarts_and_cannot_list_keeps_states_and_marks_them(
    shaky_lab, proxy, sandbox
):
    shaky_lab.grant(1)
    workloads = [shaky_lab.run(f"w{n}") for n in range(3)]
    histories = [shaky_lab.history(workload) for workload in workloads]
    proxy.answer("GET", r"/pods\?", 503, times=None)
    sandbox.children["watcher"].kill()

    eventually(lambda: shaky_lab.get(workloads[0])["stale"])
    assert [w["state"] for w in shaky_lab.workloads()] == ["running"] * 3
    assert ok(shaky_lab.api.get("products/roomy-proxied/"))["available"] is None

    proxy.clear()
    eventually(lambda: not shaky_lab.get(workloads[0])["stale"])
    assert [shaky_lab.history(workload) for workload in workloads] == histories


@pytest.mark.slow
def test_a_silent_cluster_takes_launches_stalls_no_other_and_recovers(shaky_lab, lab, proxy):
    proxy.hang("*", "", times=None)
    proxy.cut()
    waiting = shaky_lab.launch()
    lab.run()
    assert shaky_lab.get(waiting)["reason"] == "submitting"
    eventually(lambda: "did not answer" in shaky_lab.get(waiting)["detail"])
    eventually(lambda: shaky_lab.get(waiting)["stale"])

    proxy.clear()
    shaky_lab.until(waiting, "running")
    assert_exactly_one_set(shaky_lab)


@pytest.mark.slow
def test_a_cluster_that_goes_silent_in_a_burst_does_not_hold_every_thread(
    new_lab, shaky_lab, proxy, sandbox
):
    lab = new_lab()
    lab.quota()
    shaky_lab.grant(16)
    shaky_lab.run("first")
    with frozen(sandbox.children["worker"].pid):
        creates = proxy.hang("POST", "/resourceclaimtemplates", times=None)
        proxy.hang("*", "", times=None)
        burst = [shaky_lab.launch(f"burst-{number}") for number in range(16)]
        other = lab.launch()
    lab.until(other, "running")
    # Half of the 16 threads and, if those calls have timed out, one more at a time.
    assert 0 < creates.hits < 16

    proxy.clear()
    for workload in burst:
        eventually(lambda workload=workload: shaky_lab.get(workload)["reason"] != "submitting")


@pytest.mark.slow
def test_a_launch_whose_message_is_flushed_away_still_happens(lab, sandbox, demo):
    lab.quota()
    with sandbox.children["worker"].stopped():
        workload = lab.launch()
        with redis.Redis.from_url(demo["redis_url"]) as broker:
            broker.flushall()
    lab.until(workload, "running")
    assert_exactly_one_set(lab)


@pytest.mark.slow
def test_launches_and_releases_are_accepted_while_redis_is_down(lab, sandbox):
    old = lab.run("old")
    with sandbox.children["redis"].stopped():
        new = lab.launch("new")
        lab.act(old, "release")
    lab.until(new, "running")
    lab.until(old, "released")


@pytest.mark.slow
def test_work_goes_on_after_the_database_restarts(lab, sandbox):
    old = lab.run("old")
    with sandbox.children["postgres"].stopped():
        lab.kube.delete(lab.path("deployments", "old"))
    lab.until(old, "released", "removed_outside")
    lab.run("new")


def test_a_task_delivered_many_times_does_its_work_once(shaky_lab, proxy, orm):
    workload = shaky_lab.launch()
    for _ in range(10):
        enqueue.reconcile(workload["id"])
    shaky_lab.until(workload, "running")

    creates = [path for method, path in proxy.requests if method == "POST" and "/deploy" in path]
    assert len(creates) == 1
    assert Run.objects.filter(workload=workload["id"]).count() == 1
    assert_exactly_one_set(shaky_lab)

"""Each wait and each trouble, brought about on the real control plane."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gpu.models import Cluster, Run
from gpu.selectors.catalog.attention import needs_attention
from portal.sandbox.nodes.hardware import OFFLINE, add_node, remove_node
from tests.support.data.builders import SLICE, manifest
from tests.support.lab import ok
from tests.support.plugins.live import ROOMY
from tests.support.waiting import eventually


def available(lab):
    return ok(lab.api.get(f"products/{lab.product}/"))["available"]


@pytest.mark.slow
def test_of_nine_slices_on_two_cards_the_ninth_waits_for_a_gpu_and_gets_one(new_lab):
    lab = new_lab(SLICE.slug, grant=9)
    eventually(lambda: available(lab) == 8)
    running = [lab.run(f"slice-{n}") for n in range(8)]
    eventually(lambda: available(lab) == 0)
    preview = ok(lab.api.post("workloads/preview/", json=lab.body("ninth")))
    assert preview["wait_reason"] == "waiting_for_gpu"

    ninth = lab.until(lab.launch("ninth"), "pending", "waiting_for_gpu")
    assert "quota is fine" in ninth["message"]
    assert "cannot allocate all claims" in ninth["detail"]
    assert lab.line()["used"] == 9

    lab.act(running[0], "release")
    lab.until(ninth, "running")
    assert {reason for _, reason in lab.history(ninth)} <= {
        *("submitting", "starting", "waiting_for_gpu", "ready")
    }


@pytest.mark.slow
def test_a_unit_taken_just_after_admission_is_blocked_by_quota_and_never_busy(shaky_lab, proxy):
    lab = shaky_lab
    lab.run("first")
    activation = proxy.hold("PATCH", "/deployments/demo")
    workload = lab.launch()
    assert activation.arrived.wait(30)
    for obj in manifest(ROOMY, "by-hand", lab.namespace):
        lab.kube.create(obj)
    eventually(lambda: len(lab.objects("resourceclaims")) == 2)
    activation.release()

    assert "exceeded quota" in lab.until(workload, "pending", "blocked_by_quota")["detail"]

    lab.kube.delete(lab.path("deployments", "by-hand"))
    lab.until(workload, "running")
    assert ("pending", "waiting_for_gpu") not in lab.history(workload)


@pytest.mark.slow
def test_a_pod_refused_by_a_cpu_quota_is_blocked_and_starts_when_that_is_raised(shaky_lab, proxy):
    lab = shaky_lab
    activation = proxy.hold("PATCH", "/deployments/demo")
    workload = lab.launch()
    assert activation.arrived.wait(30)
    lab.add("ResourceQuota", "cpu", {"hard": {"cpu": "10m"}})
    lab.quota("cpu")
    activation.release()
    assert "exceeded quota: cpu" in lab.until(workload, "pending", "blocked_by_quota")["detail"]

    lab.add("ResourceQuota", "cpu", {"hard": {"cpu": "1"}})
    lab.until(workload, "running")


def test_a_command_that_ends_is_crashing_with_its_exit_code_and_log(lab):
    workload = lab.launch(command="echo no such dataset; exit 3")
    crashing = lab.until(workload, "pending", "crashing")

    assert "exit code 3" in crashing["message"]
    assert "restart" in crashing["message"]
    assert "still holds its GPU" in crashing["message"]
    assert (crashing["exit_code"], lab.log(workload)) == (3, "no such dataset\n")


@pytest.mark.slow
def test_running_out_of_memory_is_told_from_a_crash(lab):
    message = lab.until(lab.launch(command="exit 137"), "pending", "out_of_memory")["message"]
    assert "256Mi of RAM" in message


@pytest.mark.slow
def test_wasteful_workloads_are_stopped_in_time_and_keep_their_reason_and_log(shaky_lab, orm):
    lab, cluster = shaky_lab, Cluster.objects.filter(slug="proxied")
    crasher = lab.launch("crasher", command="echo last words; exit 1")
    unpullable = lab.launch("unpullable", image="lab/missing:1")
    lab.until(crasher, "pending", "crashing")
    assert "still holds its GPU" in lab.until(unpullable, "pending", "image_pull_failed")["message"]

    cluster.update(trouble_timeout=timedelta(seconds=1))
    try:
        stopped = lab.until(crasher, "stopped", "crashing")
        lab.until(unpullable, "stopped", "image_pull_failed")
    finally:
        cluster.update(trouble_timeout=timedelta(minutes=30))

    assert "exit code 1" in stopped["message"]
    assert "still holds" not in stopped["message"]
    assert (stopped["exit_code"], lab.log(crasher)) == (1, "last words\n")
    assert (lab.line()["used"], lab.everything()) == (0, [])


@pytest.mark.slow
def test_no_node_then_too_small_a_node_then_one_that_fits(new_lab, kube):
    lab = new_lab("lonely")
    workload = lab.launch(cpu="4")
    lab.until(workload, "pending", "no_matching_node")
    try:
        add_node(kube, "small", cards=1, model="Lonely card", memory_mib=1024, cpu="1")
        assert "free CPU" in lab.until(workload, "pending", "insufficient_resources")["message"]
        add_node(kube, "large", cards=1, model="Lonely card", memory_mib=1024)
        assert lab.until(workload, "running")["node"] == "large"
        assert {state for state, _ in lab.history(workload)} == {"pending", "running"}
    finally:
        remove_node(kube, "small")
        remove_node(kube, "large")


@pytest.mark.slow
def test_a_lost_node_is_neither_running_nor_released_and_the_operator_is_told(new_lab, kube, orm):
    def offline(value):
        kube.patch("/api/v1/nodes/fragile", {"metadata": {"annotations": {OFFLINE: value}}})

    add_node(kube, "fragile", cards=1, model="Lonely card", memory_mib=1024)
    try:
        lab = new_lab("lonely")
        workload = lab.run()
        offline("true")
        lab.until(workload, "pending", "node_unreachable", timeout=90)
        assert lab.pod()["status"]["phase"] == "Running"
        assert workload["id"] in [str(concern.about.pk) for concern in needs_attention()]

        lab.act(workload, "release")
        lab.until(workload, "releasing", "node_unreachable")
        assert lab.line()["used"] == 1

        offline(None)
        lab.until(workload, "released")
    finally:
        remove_node(kube, "fragile")


@pytest.mark.slow
def test_a_deleted_pod_is_replaced_without_a_word_about_quota(new_lab):
    lab = new_lab(grant=1)
    workload = lab.run()
    first = lab.pod()["metadata"]["name"]
    lab.by_hand()
    lab.kube.delete(lab.path("pods", first))
    lab.until(workload, "pending", "evicted")

    lab.by_hand(False)
    lab.until(workload, "running")
    assert lab.pod()["metadata"]["name"] != first
    assert not {"blocked_by_quota", "waiting_for_gpu"} & {r for _, r in lab.history(workload)}


@pytest.mark.slow
def test_a_pod_that_the_cluster_will_never_take_fails_with_the_cause(lab):
    lab.quota()
    ratio = {"type": "Pod", "min": {"ephemeral-storage": "1Gi"}}
    lab.add("LimitRange", "disk", {"limits": [ratio]})

    failed = lab.until(lab.launch(), "failed", "rejected_by_cluster")
    assert "minimum ephemeral-storage" in failed["message"]
    assert (lab.everything(), lab.line()["used"]) == ([], 0)


@pytest.mark.slow
def test_a_new_run_does_not_inherit_the_last_runs_trouble(lab):
    workload = lab.launch(command="exit 1")
    lab.until(workload, "pending", "crashing")
    lab.act(workload, "stop")
    lab.until(workload, "stopped")
    ok(lab.api.patch(f"workloads/{workload['id']}/", json={"command": "sleep 3600"}))
    before = len(lab.history(workload))

    lab.act(workload, "start")
    assert lab.until(workload, "running")["exit_code"] is None
    assert {reason for _, reason in lab.history(workload)[before:]} <= {
        *("submitting", "starting", "ready")
    }


@pytest.mark.slow
def test_trouble_long_ago_does_not_count_towards_a_stop(lab, orm):
    lab.by_hand()
    workload = lab.launch()
    pod, run = lab.pod(), Run.objects.filter(workload=workload["id"])
    long_ago = timezone.now() - timedelta(days=3)
    run.update(troubled_since=long_ago, troubled_at=long_ago)

    lab.set_status(pod, {"waiting": {"reason": "ErrImagePull"}}, phase="Pending")
    lab.until(workload, "pending", "image_pull_failed")
    assert run.get().troubled_since > long_ago + timedelta(days=2)

"""The portal changes only its own objects, never recreates them, and waits until they are gone."""

import pytest

from gpu.selectors.catalog.attention import needs_attention
from tests.support.data.builders import manifest
from tests.support.plugins.live import ROOMY
from tests.support.waiting import eventually


def create_unmanaged(lab, kind, name, replicas=0):
    labels = {"app.kubernetes.io/name": "demo"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "x"}]}}
    return lab.kube.create(
        {
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": name, "namespace": lab.namespace, "labels": labels},
            "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": pod},
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("cascade", ["background", "foreground", "orphan"])
def test_a_deployment_deleted_with_kubectl_ends_as_released_and_stays_gone(lab, cascade):
    workload = lab.run()
    lab.kubectl("delete", "deployment", "demo", f"--cascade={cascade}")

    lab.until(workload, "released", "removed_outside")
    assert (lab.everything(), lab.line()["used"]) == ([], 0)


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [0, 2])
def test_a_changed_replica_count_is_put_back(lab, replicas):
    workload = lab.run()
    path = lab.path("deployments", "demo")
    lab.kube.patch(path, {"spec": {"replicas": replicas}})

    eventually(lambda: lab.kube.get(path)["spec"]["replicas"] == 1)
    eventually(lambda: len(lab.objects("pods")) == 1)
    lab.until(workload, "running")


def test_a_name_taken_just_after_admission_fails_and_the_other_object_is_untouched(
    shaky_lab, proxy
):
    create = proxy.hold("POST", "/deployments")
    workload = shaky_lab.launch()
    assert create.arrived.wait(30)
    theirs = create_unmanaged(shaky_lab, "Deployment", "demo")
    create.release()

    shaky_lab.until(workload, "failed", "name_taken")
    (kept,) = shaky_lab.objects("deployments")
    assert (kept["metadata"]["uid"], kept["spec"]) == (theirs["metadata"]["uid"], theirs["spec"])
    assert shaky_lab.objects("resourceclaimtemplates") == []


@pytest.mark.slow
def test_an_unmanaged_replica_set_with_the_same_name_label_is_not_adopted(lab):
    lab.quota()
    create_unmanaged(lab, "ReplicaSet", "theirs", replicas=1)
    theirs = lab.pod()["metadata"]["uid"]

    workload = lab.run()
    lab.act(workload, "release")
    lab.until(workload, "released")

    assert lab.pod()["metadata"]["uid"] == theirs
    lab.kube.delete(lab.path("replicasets", "theirs"))


@pytest.mark.slow
def test_a_refused_deployment_fails_with_the_cause_and_frees_its_template_and_name(
    shaky_lab, proxy
):
    proxy.answer("POST", "/deployments", 403, "admission webhook denied the request: no Fridays")
    failed = shaky_lab.until(shaky_lab.launch(), "failed", "rejected_by_cluster")

    assert "no Fridays" in failed["message"]
    assert shaky_lab.everything() == []
    shaky_lab.run()


def test_a_release_is_not_done_until_the_node_has_finished_the_pod(new_lab):
    lab = new_lab(grant=1)
    workload = lab.run()
    lab.by_hand()
    lab.act(workload, "release")
    eventually(lambda: lab.pod()["metadata"].get("deletionTimestamp"))

    assert lab.get(workload)["state"] == "releasing"
    assert lab.post("next").json()["code"] == "quota_exceeded"
    lab.by_hand(False)
    lab.until(workload, "released")


@pytest.mark.slow
def test_a_claim_kept_by_a_finalizer_is_named_and_keeps_the_workload_releasing(lab, orm):
    workload = lab.run()
    (claim,) = lab.objects("resourceclaims")
    name, finalizers = claim["metadata"]["name"], claim["metadata"]["finalizers"]
    path = lab.path("resourceclaims", name)
    lab.kube.patch(path, {"metadata": {"finalizers": [*finalizers, "example.org/hold"]}})
    lab.act(workload, "release")

    stuck = lab.until(workload, "releasing", "cleanup_blocked")
    assert f"ResourceClaim/{name}" in stuck["message"]
    assert lab.line()["used"] == 1
    assert any("example.org/hold" in concern.text for concern in needs_attention())

    lab.kube.patch(path, {"metadata": {"finalizers": None}})
    lab.until(workload, "released")


@pytest.mark.slow
def test_a_workload_that_loses_its_template_and_then_its_pod_is_stopped_and_can_start(lab):
    workload = lab.run()
    lab.kube.delete(lab.path("resourceclaimtemplates", "demo-gpu"))
    lab.kube.delete(lab.path("pods", lab.pod()["metadata"]["name"]))
    lab.until(workload, "stopped", "removed_outside")

    lab.act(workload, "start")
    lab.until(workload, "running")


@pytest.mark.slow
def test_another_installations_objects_are_never_deleted(lab):
    lab.quota()
    for obj in manifest(ROOMY, "theirs", lab.namespace, run="a-run-of-theirs"):
        lab.kube.create(obj)
    eventually(lambda: lab.line()["outside"] == 1)

    assert lab.post("theirs").json()["code"] == "name_taken"
    assert len(lab.objects("deployments")) == 1
    lab.kube.delete(lab.path("deployments", "theirs"))

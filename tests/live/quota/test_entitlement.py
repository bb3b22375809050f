"""Nothing is admitted over entitlement, and the quota on the cluster says the same."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from gpu.selectors.catalog.attention import needs_attention
from tests.support.data.builders import SLICE, SLICE_KEY, manifest, published_manifest
from tests.support.lab import ok
from tests.support.plugins.live import ROOMY, ROOMY_KEY
from tests.support.waiting import eventually


def test_of_twenty_concurrent_launches_against_three_exactly_three_are_accepted(new_lab):
    lab = new_lab(grant=3)
    with ThreadPoolExecutor(20) as pool:
        responses = list(pool.map(lambda n: lab.post(f"racer-{n}"), range(20)))

    assert Counter(response.status_code for response in responses) == {201: 3, 409: 17}
    assert {r.json()["code"] for r in responses if r.status_code == 409} == {"quota_exceeded"}
    for workload in lab.workloads():
        lab.until(workload, "running")
    assert len(lab.objects("deployments")) == 3


@pytest.mark.slow
def test_concurrent_repeats_of_one_idempotent_launch_make_one_workload(lab):
    def send(_):
        body = lab.body("", generate_name="once")
        return ok(lab.api.post("workloads/", json=body, headers={"Idempotency-Key": "k"}), 201)

    with ThreadPoolExecutor(8) as pool:
        assert len({workload["id"] for workload in pool.map(send, range(8))}) == 1
    assert len(lab.workloads()) == 1


@pytest.mark.slow
def test_a_slice_applied_with_kubectl_from_kube_dcs_guide_counts_as_used(new_lab):
    lab = new_lab(SLICE.slug, grant=1)
    text = yaml.safe_dump_all(published_manifest("by-hand", lab.namespace))
    lab.quota()
    lab.kubectl("apply", "-f", "-", stdin=text)
    eventually(lambda: lab.line()["used"] == 1)

    refusal = ok(lab.post("demo"), 409)
    assert (refusal["code"], refusal["used"], refusal["limit"]) == ("quota_exceeded", 1, 1)
    assert ok(lab.post("by-hand", queue=True), 409)["code"] == "name_taken"
    queued = lab.launch(queue=True)
    assert queued["state"] == "queued"

    lab.kubectl("delete", "-f", "-", stdin=text)
    lab.until(queued, "running")


@pytest.mark.slow
def test_a_copy_of_a_workload_with_its_labels_is_counted_reported_and_left_alone(lab, orm):
    workload = lab.run()
    ids = {k: v for k, v in lab.pod()["metadata"]["labels"].items() if k.startswith("gpu-portal/")}
    template, deployment = manifest(ROOMY, "copy", lab.namespace)
    template["metadata"]["labels"].update(ids)
    lab.kube.create(template)
    lab.kube.create(deployment)
    eventually(lambda: (lab.line()["used"], lab.line()["outside"]) == (2, 1))

    lab.act(workload, "release")
    lab.until(workload, "released")

    assert [d["metadata"]["name"] for d in lab.objects("deployments")] == ["copy"]
    assert lab.line()["used"] == 1
    assert any("Deployment/copy" in concern.text for concern in needs_attention())
    lab.kube.delete(lab.path("deployments", "copy"))
    lab.kube.delete(lab.path("resourceclaimtemplates", "copy-gpu"))


@pytest.mark.slow
def test_queued_launches_start_in_order_as_room_appears(new_lab):
    lab = new_lab(grant=1)
    holder = lab.run("holder")
    first, second, third = (lab.launch(f"q{n}", queue=True) for n in range(3))
    assert [w["queue_position"] for w in (first, second, third)] == [1, 2, 3]
    assert len(lab.objects("deployments")) == 1

    lab.act(holder, "release")
    lab.until(first, "running")
    assert [lab.get(w)["queue_position"] for w in (first, second, third)] == [None, 1, 2]

    lab.grant(1)
    lab.until(second, "running")
    assert (lab.get(third)["state"], lab.line()["queued"]) == ("queued", 1)


@pytest.mark.slow
def test_a_grant_starts_and_ends_by_itself(new_lab):
    lab = new_lab(grant=0)
    now = datetime.now(UTC)
    period = {"starts_at": now + timedelta(seconds=2), "ends_at": now + timedelta(seconds=8)}
    lab.grant(1, **{name: moment.isoformat() for name, moment in period.items()})
    workload = lab.launch(queue=True)
    assert "not enabled" in workload["message"]

    lab.until(workload, "running")
    eventually(lambda: lab.quota()["spec"]["hard"][ROOMY_KEY] == "0")
    assert (lab.line()["limit"], lab.line()["free"]) == (0, 0)


@pytest.mark.slow
def test_a_wait_that_is_too_long_ends_with_that_reason(new_lab):
    lab = new_lab(grant=0)
    stopped = lab.until(lab.launch(queue=True, max_wait=1), "stopped", "deadline_exceeded")
    assert "1 second" in stopped["message"]


def test_a_managed_namespace_is_isolated_and_its_quota_equals_the_grants(new_lab):
    lab = new_lab(grant=3, cpu_cap="4")
    eventually(lambda: lab.quota()["spec"]["hard"][ROOMY_KEY] == "3")

    hard = lab.quota()["spec"]["hard"]
    assert (hard[SLICE_KEY], hard["requests.cpu"]) == ("0", "4")
    namespace = lab.kube.get(f"/api/v1/namespaces/gpu-{lab.slug}")
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "baseline"
    assert [policy["spec"]["policyTypes"] for policy in lab.objects("networkpolicies")] == [
        ["Ingress", "Egress"]
    ]


@pytest.mark.slow
def test_an_edited_or_deleted_quota_is_put_back(lab):
    wanted = eventually(lambda: (hard := lab.quota()["spec"]["hard"])[ROOMY_KEY] == "2" and hard)
    path = lab.path("resourcequotas", "gpu-portal")

    edit = {"metadata": {"labels": None}, "spec": {"hard": {ROOMY_KEY: "99", "pods": "0"}}}
    lab.kube.patch(path, edit)
    eventually(lambda: lab.quota()["spec"]["hard"] == wanted)

    lab.kube.delete(path)
    assert lab.quota()["spec"]["hard"] == wanted


@pytest.mark.slow
def test_a_launch_into_a_missing_namespace_says_so_and_waits_for_it(new_lab, kube):
    lab = new_lab(namespace="not-yet")
    workload = lab.launch()
    eventually(lambda: lab.get(workload)["detail"] == "Namespace not-yet does not exist.")

    metadata = {"name": "not-yet", "labels": {"gpu-portal/managed": "true"}}
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    lab.until(workload, "running")


@pytest.mark.slow
def test_a_quota_on_cpu_and_memory_is_met_by_default_and_checked_like_gpus(lab):
    lab.quota()
    lab.add("ResourceQuota", "sizes", {"hard": {"limits.cpu": "1", "limits.memory": "1Gi"}})
    lab.quota("sizes")
    lab.run("small")

    def preview():
        return ok(lab.api.post("workloads/preview/", json=lab.body("big", memory="1Gi")))

    eventually(lambda: preview()["would_wait"])
    refusal = ok(lab.post("big", memory="1Gi"), 409)
    figures = [refusal[key] for key in ("resource", "limit", "used", "requested", "limited_by")]
    assert figures == ["limits.memory", "1Gi", "256Mi", "1Gi", "sizes"]


@pytest.mark.slow
def test_a_limit_range_is_checked_before_anything_is_made(lab):
    lab.quota()
    lab.add("LimitRange", "sizes", {"limits": [{"type": "Container", "max": {"cpu": "1"}}]})
    eventually(lambda: lab.api.post("workloads/preview/", json=lab.body("a", cpu="2")).is_error)

    assert "“sizes” allows at most 1" in ok(lab.post("big", cpu="2"), 400)["errors"]["cpu"][0]
    assert lab.everything() == []

"""Jobs with several workers in a project that has neither Kueue nor Volcano."""

import itertools
from functools import partial

import pytest

from gpu.models import Run
from gpu.rules.diagnosis.containers import rank_of
from gpu.rules.diagnosis.gangs import is_at_gate
from portal.sandbox.nodes.hardware import NODES, add_plugin_node, remove_node
from tests.support.lab import client_for, ok
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

_numbers = itertools.count(1)


@pytest.fixture
def new_node(demo, kube, new_lab):
    """Make a node, and a project with a product that only this node offers."""
    name = f"gang-{next(_numbers)}"

    def make(gpus, resources=None, **product):
        labels = {"example.org/model": name}
        offered = {"nvidia.com/gpu": gpus} | (resources or {})
        add_plugin_node(kube, name, resources=offered, labels=labels, taints=["nvidia.com/gpu"])
        product |= {"slug": name, "name": name, "cluster": "sandbox", "backend": "whole"}
        product |= {"gpu_model": "Any", "memory_mib": 1024, "settings": {"node_labels": labels}}
        ok(operator.post("products/", json=product), 201)
        return new_lab(name, grant=4)

    with client_for(demo, "operator") as operator:
        yield make
        for workload in ok(operator.get("workloads/", params={"product": name}))["results"]:
            operator.post(f"workloads/{workload['id']}/release/")
        operator.patch(f"products/{name}/", json={"enabled": False})
    remove_node(kube, name)


def runs_of(lab, job):
    return ok(lab.api.get(f"workloads/{job['id']}/runs/"))["results"]


def test_workers_know_each_other_and_are_retried_together(new_lab, live_database):
    def is_streamed(attempt):
        with live_database():
            runs = Run.objects.filter(workload=job["id"]).order_by("admitted_at")
            return any(log.is_followed for log in runs[attempt - 1].logs.filter(worker=1))

    lab = new_lab("mi300x")
    command = "echo $RANK of $WORLD_SIZE at $MASTER_ADDR in $GPU_PORTAL_WORKER_ADDRS; sleep 3600"
    job = lab.run(kind="job", workers=2, retries=1, command=command)
    printed = ""
    for attempt in (1, 2):
        pods = sorted(lab.objects("pods"), key=rank_of)
        first, second = (pod["status"]["podIP"] for pod in pods)
        printed += (line := f"1 of 2 at {first} in {first},{second}\n")
        assert lab.log(job, worker=1) == line
        # Kubernetes removes worker 1 along with worker 0, and a log that was never opened with it.
        eventually(partial(is_streamed, attempt))
        lab.kube.delete(lab.path("pods", pods[0]["metadata"]["name"]))
        if attempt == 1:
            eventually(lambda: len(runs_of(lab, job)) == 2)
            lab.until(job, "running")
    lab.until(job, "failed", "interrupted")
    assert len(runs_of(lab, job)) == 2
    assert lab.everything() == []
    assert lab.log(job, whole=True, worker=1) == printed


def test_two_jobs_that_each_got_half_of_the_gpus_both_run_in_the_end(new_node, kube):
    lab = new_node(gpus=2, placement_timeout=3)
    cordon = f"{NODES}/{lab.product}"
    kube.patch(cordon, {"spec": {"unschedulable": True}})
    jobs = [lab.launch(name, kind="job", workers=2, command="echo ran") for name in "ab"]
    eventually(lambda: len(lab.objects("pods")) == 4)
    for pod in (pod for pod in lab.objects("pods") if rank_of(pod) == "0"):
        metadata = {"name": pod["metadata"]["name"], "namespace": lab.namespace}
        binding = {"apiVersion": "v1", "kind": "Binding", "target": {"name": lab.product}}
        kube.create(binding | {"metadata": metadata})
    kube.patch(cordon, {"spec": {"unschedulable": False}})

    for job in jobs:
        lab.until(job, "succeeded", timeout=90)
        *withdrawn, last = runs_of(lab, job)
        assert last["exit_code"] == 0
        assert all(run["exit_code"] is None for run in withdrawn)
    assert any(("releasing", "waiting_for_workers") in lab.history(job) for job in jobs)


def test_a_job_that_is_only_partly_placed_runs_nothing_pays_nothing_and_can_give_up(new_node):
    lab = new_node(gpus=2, placement_timeout=4)
    lab.run("other")
    job = lab.launch(kind="job", workers=2, command="echo ran", max_wait=14)

    eventually(lambda: "room for 1 of its 2 workers" in lab.get(job)["message"])
    eventually(lambda: any(map(is_at_gate, lab.objects("pods"))))
    waiting = lab.until(job, "pending", "waiting_for_workers")
    assert "only 1 of its 2 workers within 4 seconds" in waiting["message"]
    assert "Insufficient nvidia.com/gpu" in waiting["detail"]
    assert (lab.objects("jobs"), len(lab.objects("pods"))) == ([], 1)

    lab.until(job, "failed", "deadline_exceeded")
    assert lab.log(job) == ""
    assert {run["held_from"] for run in runs_of(lab, job)} == {None}


def test_a_products_pods_get_its_rdma_device_and_say_when_none_is_free(new_node):
    networks = {"k8s.v1.cni.cncf.io/networks": "default/infiniband"}
    extras = {"extra_resources": {"rdma/hca": 2}, "pod_annotations": networks}
    lab = new_node(gpus=4, resources={"rdma/hca": 4}, **extras)
    lab.run(kind="job", workers=2, command="sleep 3600")
    for pod in lab.objects("pods"):
        assert networks.items() <= pod["metadata"]["annotations"].items()
        assert pod["spec"]["containers"][0]["resources"]["limits"]["rdma/hca"] == "2"
    assert lab.quota()["spec"]["hard"]["requests.rdma/hca"] == "8"
    third = lab.until(lab.launch("third"), "pending", "insufficient_resources")
    assert "the device rdma/hca" in third["message"]

"""Lending and taking back, under the real scheduler and the real ResourceQuota."""

import pytest

from tests.support.lab import ok
from tests.support.waiting import eventually

PRODUCT, KEY = "mi300x", "requests.amd.com/gpu"
JOB = {"kind": "job", "command": "sleep infinity"}


@pytest.fixture
def total(lab):
    """The number of the product's GPUs, once earlier tests have left them all idle."""

    def all_idle():
        loads = ok(lab.operator.get("overview/"))["products"]
        (load,) = [each for each in loads if each["product"] == PRODUCT]
        return not load["in_use"] and load["physical"]

    return eventually(all_idle)


@pytest.mark.slow
def test_idle_gpus_are_lent_taken_back_and_lent_again(new_lab, total):
    borrower, owner = new_lab(PRODUCT, grant=0), new_lab(PRODUCT, grant=1)
    small = {"cpu": "1", "memory": "1Gi"}
    job = JOB | {"command": "echo started; sleep 3600"}
    older = borrower.run("older", preemptible=True, gpus=total - 1, **small)
    newer = borrower.run("newer", preemptible=True, **job, **small)
    assert borrower.quota()["spec"]["hard"][KEY] == str(total)
    assert borrower.line()["used"] == 0

    mine = owner.run("mine", **small)
    borrower.until(newer, "queued", "preempted")
    assert borrower.get(older)["state"] == "running"
    assert ("pending", "waiting_for_gpu") not in owner.history(mine)
    eventually(lambda: borrower.quota()["spec"]["hard"][KEY] == str(total - 1))
    # The pod that was preempted has gone, and so has the room that the quota had for it.
    eventually(lambda: borrower.quota()["status"]["used"][KEY] == str(total - 1))

    owner.act(mine, "release")
    borrower.until(newer, "running")
    assert len(ok(borrower.api.get(f"workloads/{newer['id']}/runs/"))["results"]) == 2
    intervals = ok(borrower.api.get("ledger/", params={"project": borrower.slug}))["results"]
    assert {interval["preemptible"] for interval in intervals} == {True}
    borrower.act(newer, "release")
    borrower.until(newer, "released")
    assert borrower.log(newer, whole=True) == "started\nstarted\n"


@pytest.mark.slow
def test_a_borrower_gives_back_the_cpu_that_a_launch_lacks(new_lab, total, kube):
    (node,) = [n for n in kube.find("/api/v1/nodes")["items"] if PRODUCT in n["metadata"]["name"]]
    cores = int(node["status"]["allocatable"]["cpu"])
    borrower, owner = new_lab(PRODUCT, grant=0), new_lab(PRODUCT, grant=1)
    sizes = [48] * ((cores - 2) // 48) + [(cores - 2) % 48]
    loans = [
        borrower.run(f"loan-{n}", preemptible=True, cpu=str(cpu), memory="1Gi")
        for n, cpu in enumerate(sizes)
    ]
    assert len(loans) < total
    mine = owner.run("mine", cpu="4", memory="1Gi")
    assert ("pending", "insufficient_resources") in owner.history(mine)
    # Kubernetes can give the CPU away before the portal has confirmed that the loan has gone.
    eventually(lambda: ("queued", "preempted") in borrower.history(loans[-1]))
    preempted = [each for each in loans if ("releasing", "preempted") in borrower.history(each)]
    assert preempted == loans[-1:]


@pytest.mark.slow
def test_a_launch_for_any_gpu_starts_once_on_the_one_that_comes_free(new_lab, total):
    holder, lab = new_lab(PRODUCT, grant=total), new_lab(PRODUCT, grant=1)
    lab.grant(1, "a100-80g")
    held = holder.run("all", gpus=total, cpu="1", memory="1Gi")
    lab.run("other", product="a100-80g")
    body = lab.body("any", products=["a100-80g", PRODUCT])
    del body["product"]
    waiting = ok(lab.api.post("workloads/", json=body), 201)
    assert (waiting["state"], waiting["reason"]) == ("queued", "waiting_for_gpu")

    holder.act(held, "release")
    assert lab.until(waiting, "running")["product"] == PRODUCT
    runs = ok(lab.api.get(f"workloads/{waiting['id']}/runs/"))["results"]
    assert [run["product"] for run in runs] == [PRODUCT]
    intervals = ok(lab.api.get("ledger/", params={"project": lab.slug}))["results"]
    assert sorted(interval["product"] for interval in intervals) == ["a100-80g", PRODUCT]

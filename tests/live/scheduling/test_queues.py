"""Jobs through Kueue and Volcano. Neither can run here, so the tests play their controllers."""

import pytest

from tests.support.data import statuses
from tests.support.lab import ok
from tests.support.waiting import eventually

QUEUE = "kueue.x-k8s.io/queue-name"


class Kueue:
    def __init__(self, lab):
        self.lab = lab
        (self.job,) = eventually(
            lambda: [j for j in lab.objects("jobs") if j["metadata"]["labels"][QUEUE] == "team"]
        )
        self.owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": "demo",
            "uid": self.job["metadata"]["uid"],
        }
        metadata = {"name": "job-demo", "namespace": lab.namespace, "ownerReferences": [self.owner]}
        workload = {
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "Workload",
            "metadata": metadata,
        }
        self.path = lab.kube.path_of(lab.kube.create(workload))

    def report(self, conditions, *, suspend):
        self.lab.kube.patch(f"{self.path}/status", {"status": {"conditions": conditions}})
        self.lab.kube.patch(self.lab.path("jobs", "demo"), {"spec": {"suspend": suspend}})

    def admit(self):
        self.report(
            [statuses.condition("QuotaReserved"), statuses.condition("Admitted")], suspend=False
        )


@pytest.mark.slow
def test_a_job_waits_for_kueue_shows_its_place_and_says_when_it_is_preempted(new_lab, proxy):
    lab = new_lab("mi300x-proxied", cluster="proxied", local_queue="team")
    job = lab.launch(kind="job", command="sleep 3600")
    kueue = Kueue(lab)
    assert (kueue.job["spec"]["suspend"], kueue.job["metadata"]["labels"][QUEUE]) == (True, "team")

    entry = {"metadata": {"ownerReferences": [kueue.owner]}, "positionInClusterQueue": 2}
    proxy.answer("GET", "/localqueues/team/pendingworkloads", 200, {"items": [entry]}, times=None)
    kueue.report(statuses.waiting("Pending"), suspend=True)
    eventually(lambda: lab.get(job)["queue_position"] == 3)
    eventually(lambda: "insufficient unused quota" in lab.get(job)["message"])
    assert lab.get(job)["reason"] == "waiting_in_queue"
    assert lab.objects("pods") == []

    kueue.admit()
    assert lab.until(job, "running")["queue_position"] is None

    kueue.report(statuses.evicted("Preempted"), suspend=True)
    assert "from the beginning" in lab.until(job, "pending", "preempted")["message"]
    eventually(lambda: lab.objects("pods") == [])
    assert lab.objects("jobs")[0]["spec"]["suspend"]

    kueue.admit()
    lab.until(job, "running")


def test_a_gang_runs_on_borrowed_room_and_its_workers_know_their_ranks(new_lab):
    lab = new_lab("mi300x", grant=0, local_queue="team")
    lab.grant(1, borrow=2)
    job = lab.launch(
        kind="job", workers=3, command="echo $RANK of $WORLD_SIZE at $MASTER_ADDR; sleep 3600"
    )
    Kueue(lab).admit()
    lab.until(job, "running")

    assert lab.quota()["spec"]["hard"]["requests.amd.com/gpu"] == "3"
    (service,) = lab.objects("services")
    logs = {
        lab.kube.get(lab.path("pods", p["metadata"]["name"]) + "/log") for p in lab.objects("pods")
    }
    master = f"demo-0.{service['metadata']['name']}"
    assert logs == {f"{rank} of 3 at {master}\n" for rank in range(3)}
    assert lab.log(job) == f"0 of 3 at {master}\n"
    assert lab.log(job, worker=2) == f"2 of 3 at {master}\n"
    with lab.api.stream("GET", f"workloads/{job['id']}/logs/?worker=1&follow=true") as following:
        assert next(following.iter_lines()) == f"1 of 3 at {master}"
    assert list(ok(lab.api.get(f"workloads/{job['id']}/logs/?worker=3"), 400)["errors"]) == [
        "worker"
    ]

    lab.until(lab.act(job, "release"), "released")
    eventually(lambda: lab.objects("services") == [])


@pytest.mark.slow
def test_if_quota_refuses_one_worker_all_are_withdrawn(new_lab):
    lab = new_lab("mi300x", grant=3, local_queue="team")
    job = lab.launch(kind="job", workers=3, command="sleep 3600")
    kueue = Kueue(lab)
    lab.add("ResourceQuota", "late", {"hard": {"requests.amd.com/gpu": "2"}})
    lab.quota("late")
    kueue.admit()

    assert "all were withdrawn" in lab.until(job, "failed", "blocked_by_quota")["message"]
    assert lab.everything() == []


@pytest.mark.slow
def test_a_grants_priority_class_is_used_and_a_missing_one_is_named(new_lab, kube):
    lab = new_lab("mi300x", grant=0)
    lab.grant(1, priority_class="deadline-week")
    failed = lab.until(lab.launch(kind="job"), "failed", "rejected_by_cluster")
    assert "no PriorityClass with name deadline-week" in failed["message"]

    metadata = {"name": "deadline-week"}
    kube.apply(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": metadata,
            "value": 0,
        }
    )
    lab.run(kind="job")
    assert lab.pod()["spec"]["priorityClassName"] == "deadline-week"


@pytest.mark.slow
def test_a_gang_goes_to_volcano_whole_and_ends_as_volcano_says(new_lab):
    lab = new_lab("mi300x", grant=4, volcano_queue="default")
    job = lab.until(lab.launch(kind="job", workers=2, gpus=2), "pending", "waiting_in_queue")
    path = f"/apis/batch.volcano.sh/v1alpha1/namespaces/{lab.namespace}/jobs/demo"
    spec = lab.kube.get(path)["spec"]
    assert (spec["minAvailable"], spec["tasks"][0]["replicas"], spec["queue"]) == (2, 2, "default")
    assert lab.line()["used"] == 4
    change = lab.operator.patch(f"projects/{lab.slug}/", json={"volcano_queue": ""})
    assert list(ok(change, 400)["errors"]) == ["volcano_queue"]

    lab.kube.patch(f"{path}/status", {"status": {"state": {"phase": "Completed"}}})
    assert lab.until(job, "succeeded", timeout=60)["exit_code"] == 0
    assert lab.kube.find(path) is None

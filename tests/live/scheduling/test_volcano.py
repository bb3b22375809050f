"""Jobs with several workers on Volcano. It cannot run here, so the tests play its controller."""

from dataclasses import replace

import pytest

from gpu.models import Workload
from gpu.rules.diagnosis import diagnose
from gpu.rules.diagnosis.outcomes import runtimes_to_keep, time_left
from gpu.rules.kube.objects import VOLCANO_BATCH
from portal.sandbox.services.kubeapi import KubeError
from tests.support.data.builders import definition
from tests.support.data.run_snapshots import ago, obj, pod, run_snapshot
from tests.support.waiting import eventually

GANG = definition(kind="job", workers=2, retries=3, max_runtime=100)
JOB = obj("Job", "job", apiVersion=VOLCANO_BATCH)


class Volcano:
    def __init__(self, lab):
        self.lab = lab
        self.path = f"/apis/{VOLCANO_BATCH}/namespaces/{lab.namespace}/jobs/demo"
        self.job = eventually(lambda: lab.kube.find(self.path))

    def create_pods(self):
        (task,) = self.job["spec"]["tasks"]
        owner = {"apiVersion": VOLCANO_BATCH, "kind": "Job", "name": "demo", "controller": True}
        for rank in map(str, range(task["replicas"])):
            index = {"volcano.sh/task-index": rank}
            metadata = {
                "name": f"demo-worker-{rank}",
                "namespace": self.lab.namespace,
                "labels": task["template"]["metadata"]["labels"] | index,
                "annotations": index,
                "ownerReferences": [owner | {"uid": self.job["metadata"]["uid"]}],
            }
            spec = task["template"]["spec"] | {"schedulerName": "default-scheduler"}
            self.lab.kube.create(
                {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            )

    def restart_job(self):
        self.lab.kube.delete(self.lab.path("pods"))
        eventually(lambda: self.lab.objects("pods") == [])
        self.create_pods()


@pytest.mark.slow
def test_the_queue_sees_the_whole_job_from_the_start_and_no_pod_comes_early(new_lab, proxy):
    lab = new_lab("mi300x-proxied", cluster="proxied", volcano_queue="default")
    activation = proxy.hold("POST", "/serviceaccounts")
    job = lab.launch(kind="job", workers=2, command="sleep 3600")
    assert activation.arrived.wait(30)

    volcano = Volcano(lab)
    spec = volcano.job["spec"]
    assert (spec["minAvailable"], spec["tasks"][0]["replicas"]) == (2, 2)
    with pytest.raises(KubeError, match=r"serviceaccount .* not found"):
        volcano.create_pods()

    activation.release()
    lab.until(job, "pending", "waiting_in_queue")
    volcano.create_pods()
    lab.until(job, "running")
    assert lab.kube.get(volcano.path)["metadata"]["generation"] == 1


@pytest.mark.slow
def test_a_retry_gets_only_what_is_left_of_the_time_limit(new_lab, orm):
    lab = new_lab("mi300x", volcano_queue="default")
    job = lab.launch(kind="job", workers=2, retries=9, max_runtime=13, command="sleep 5; exit 1")
    lab.until(job, "pending", "waiting_in_queue")
    volcano = Volcano(lab)
    volcano.create_pods()
    for _ in range(2):
        eventually(lambda: {p["status"]["phase"] for p in lab.objects("pods")} == {"Failed"})
        volcano.restart_job()

    # No attempt comes near the limit, and the third is cut short.
    lab.until(job, "failed", "deadline_exceeded")
    assert len(Workload.objects.get(pk=job["id"]).run.runtimes) >= 4


def worker(uid, rank, **state):
    made = pod("node", started_long_ago=True, state=state)
    made["metadata"] |= {"uid": uid, "labels": {"volcano.sh/task-index": str(rank)}}
    made["status"]["phase"] = "Failed" if "terminated" in state else "Running"
    return made


def test_a_deleted_pod_counts_once_and_for_its_own_worker():
    failed = worker("a", 0, terminated={"startedAt": ago(90), "finishedAt": ago(60)})
    killed = worker("b", 1, running={"startedAt": ago(40)})
    first = run_snapshot(JOB, failed, definition=GANG)
    kept = runtimes_to_keep(first, [killed])
    assert kept == {"a": [0, 30], "b": [1, 40]}
    assert time_left(replace(first, runtimes=kept)) == 60

    retry = worker("c", 0, running={"startedAt": ago(25)})
    later = run_snapshot(JOB, retry, definition=GANG, runtimes=kept)
    assert time_left(later) == 45
    assert runtimes_to_keep(replace(later, now=later.now.replace(hour=1)), [killed]) == kept


def test_a_job_that_kueue_preempts_starts_again_with_all_of_its_time():
    job = obj("Job", "job")
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    preempted = worker("a", 0, terminated={"startedAt": ago(90), "finishedAt": ago(1)})
    assert runtimes_to_keep(run_snapshot(job, definition=GANG), [preempted]) == {}


@pytest.mark.parametrize(("phase", "is_queued"), [("Pending", True), ("Inqueue", False)])
def test_pods_that_came_before_admission_are_said_to_wait_for_the_queue(phase, is_queued):
    group = obj("PodGroup", "group", status={"phase": phase})
    group["metadata"]["ownerReferences"] = [{"uid": "job"}]
    finding = diagnose(run_snapshot(JOB, pod(), pod(), definition=GANG, namespace=[group]))
    assert (finding.status.reason == "waiting_in_queue") == is_queued

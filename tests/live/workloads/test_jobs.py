"""Jobs, as real Jobs on a whole GPU and as run-once Deployments on a shared slice."""

from contextlib import closing
from datetime import timedelta

import pytest

from gpu.rules.kube.objects import moment
from tests.support.lab import ok
from tests.support.processes import frozen
from tests.support.waiting import eventually

either = pytest.mark.parametrize("product", ["mi300x", "roomy"])


@either
@pytest.mark.parametrize(
    ("code", "state", "reason"), [(0, "succeeded", "completed"), (3, "failed", "exited_with_error")]
)
def test_a_job_runs_once_reports_its_code_and_gives_the_gpu_back(
    new_lab, product, code, state, reason
):
    lab = new_lab(product)
    job = lab.until(lab.launch(kind="job", command=f"echo done; exit {code}"), state, reason)

    assert (job["exit_code"], job["finished"], lab.log(job)) == (code, True, "done\n")
    assert job["started_at"] is not None
    assert (lab.everything(), lab.line()["used"]) == ([], 0)
    assert "crashing" not in [why for _, why in lab.history(job)]
    assert ok(lab.api.post(f"workloads/{job['id']}/start/"), 409)["code"] == "invalid_state"


@either
@pytest.mark.slow
def test_a_job_is_retried_when_asked(new_lab, product):
    lab = new_lab(product)
    job = lab.until(lab.launch(kind="job", command="sleep 0.5; exit 2", retries=1), "failed")
    assert "exit code 2 at the last of 2 attempts" in job["message"]


@either
@pytest.mark.slow
def test_a_job_is_ended_at_its_time_limit(new_lab, product):
    lab = new_lab(product)
    job = lab.launch(kind="job", command="echo begun; sleep 3600", max_runtime=2)
    assert "2 seconds" in lab.until(job, "failed", "deadline_exceeded")["message"]
    assert (lab.everything(), lab.log(job)) == ([], "begun\n")


@either
@pytest.mark.slow
def test_an_extended_job_outlives_its_first_limit_in_the_same_pod(new_lab, product):
    lab = new_lab(product)
    job = lab.run(kind="job", command="sleep 3600", max_runtime=12)
    end, pod = moment(eventually(lambda: lab.get(job)["stops_at"])), lab.pod()
    # A Deployment's pod cannot have a deadline.
    assert pod["spec"].get("activeDeadlineSeconds") == {"mi300x": 169 * 3600}.get(product)

    later = end + timedelta(seconds=8)
    assert lab.act(job, "extend", expires_at=later.isoformat())["max_runtime"] == 20
    ended = lab.until(job, "failed", "deadline_exceeded", timeout=60)
    assert (moment(ended["state_since"]) > later, "20 seconds" in ended["message"]) == (True, True)
    assert [state for state, _ in lab.history(job)].count("running") == 1
    notices = ok(lab.api.get("notifications/", params={"page_size": 200}))["results"]
    assert "stopping" in [n["topic"] for n in notices if n["url"].endswith(f"/{job['id']}/")]


@pytest.mark.slow
@either
def test_a_job_whose_pod_is_lost_is_interrupted_and_not_run_again(new_lab, product, sandbox):
    lab = new_lab(product)
    job = lab.run(kind="job", command="sleep 3600")
    first = lab.pod()["metadata"]["name"]
    # With no portal to step in, nothing but what is on the cluster can prevent a second run.
    with frozen(sandbox.children["watcher"].pid):
        lab.kube.delete(lab.path("pods", first))
        eventually(lambda: not lab.kube.find(lab.path("pods", first)))
        if product == "roomy":
            eventually(lambda: any("not found" in e["message"] for e in lab.objects("events")))
        else:
            eventually(lambda: lab.objects("jobs")[0]["status"].get("failed"))
        assert [pod for pod in lab.objects("pods") if pod["spec"].get("nodeName")] == []

    assert lab.until(job, "failed", "interrupted")["exit_code"] is None
    assert lab.everything() == []


@pytest.mark.slow
def test_a_job_on_a_slice_cannot_start_while_a_second_pod_is_still_possible(shaky_lab, proxy):
    sealing = proxy.hold("DELETE", "/resourceclaimtemplates/")
    job = shaky_lab.launch(kind="job", command="echo done")
    assert sealing.arrived.wait(30)
    eventually(lambda: any(e["reason"] == "FailedMount" for e in shaky_lab.objects("events")))
    assert shaky_lab.pod()["status"]["phase"] == "Pending"

    sealing.release()
    shaky_lab.until(job, "succeeded")
    eventually(lambda: shaky_lab.objects("secrets") == [])


@pytest.mark.slow
def test_a_job_that_ends_and_is_deleted_unseen_says_so_and_stays_gone(new_lab, sandbox):
    lab = new_lab("mi300x")
    job = lab.run(kind="job", command="sleep 3600")
    with frozen(sandbox.children["watcher"].pid):
        lab.set_status(lab.pod(), {"terminated": {"exitCode": 0}}, phase="Succeeded")
        # With no options, as here, the API leaves a Job's pods behind.
        lab.kube.delete(lab.path("jobs", "demo"))
        eventually(lambda: lab.objects("jobs") == [])

    assert "result was not seen" in lab.until(job, "released", "removed_outside")["message"]
    assert lab.everything() == []


def test_releasing_a_running_job_takes_its_pod_too(new_lab):
    lab = new_lab("mi300x")
    lab.until(lab.act(lab.run(kind="job", command="sleep 3600"), "release"), "released")
    assert lab.everything() == []


@pytest.mark.slow
def test_a_job_that_someone_suspends_is_not_resumed(new_lab):
    lab = new_lab("mi300x")
    job = lab.run(kind="job", command="sleep 3600")
    lab.kube.patch(lab.path("jobs", "demo"), {"spec": {"suspend": True}})
    lab.until(job, "failed", "interrupted")


@pytest.mark.slow
def test_waiting_for_a_gpu_does_not_use_up_the_time_limit(new_lab):
    lab = new_lab("h100-dra", grant=4)
    holder = lab.run("holder", gpus=2)
    job = lab.until(
        lab.launch(kind="job", command="echo ok", max_runtime=2), "pending", "waiting_for_gpu"
    )
    # This one gives up only after a longer wait than the first may run for.
    lab.until(lab.launch("impatient", kind="job", max_wait=3), "failed", "deadline_exceeded")

    lab.act(holder, "release")
    lab.until(job, "succeeded")


@pytest.mark.slow
def test_fifty_queued_jobs_start_in_order_and_never_more_than_four_at_once(new_lab):
    lab, count = new_lab("mi300x", grant=0), 50
    jobs = [
        lab.launch(f"job-{n}", kind="job", command="sleep 0.3", queue=True) for n in range(count)
    ]
    version = lab.kube.get(lab.path("pods"))["metadata"]["resourceVersion"]
    lab.grant(4)

    alive, most, made = set(), 0, 0
    with closing(lab.kube.watch(lab.path("pods"), since=version, timeoutSeconds=240)) as events:
        for change, pod in events:
            name = pod["metadata"]["name"]
            alive.discard(name) if change == "DELETED" else alive.add(name)
            most, made = max(most, len(alive)), made + (change == "ADDED")
            if made == count and not alive:
                break

    assert (made, most) == (count, 4)
    assert all(lab.until(job, "succeeded") for job in jobs)
    admitted = [
        ok(lab.api.get(f"workloads/{job['id']}/runs/"))["results"][0]["admitted_at"] for job in jobs
    ]
    assert admitted == sorted(admitted, key=moment)


@pytest.mark.slow
def test_one_failed_read_does_not_lose_a_jobs_log(shaky_lab, proxy):
    hiccup = proxy.answer("GET", "/log$", 500)
    job = shaky_lab.until(shaky_lab.launch(kind="job", command="echo the result"), "succeeded")
    assert (hiccup.hits, shaky_lab.log(job)) == (1, "the result\n")

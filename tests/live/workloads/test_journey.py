"""A workload's normal lifecycle, from launch to release."""

import json
import subprocess

import pytest
import yaml

from gpu.rules.kube.objects import moment
from tests.support.data.builders import SLICE, SLICE_KEY
from tests.support.lab import ok
from tests.support.waiting import eventually


def test_a_script_launches_reads_and_releases_a_slice_with_curl(new_lab, demo):
    lab = new_lab(SLICE.slug, grant=1)

    def curl(path, *options):
        token = demo["users"]["tenant"]["token"]
        command = ["curl", "-sS", "--fail-with-body", "-H", f"Authorization: Bearer {token}"]
        return subprocess.check_output(
            [*command, *options, f"{demo['url']}/api/v1/{path}"], text=True
        )

    query = "nvidia-smi --query-gpu=memory.total --format=csv,noheader; sleep 3600"
    body = json.dumps(lab.body("demo", command=query))
    workload = json.loads(curl("workloads/", "-H", "Content-Type: application/json", "-d", body))
    assert (workload["state"], workload["reason"]) == ("pending", "submitting")
    assert workload["image"].startswith("nvidia/cuda:12.4.1@sha256:")

    assert lab.until(workload, "running")["node"].startswith("gpu-node-")
    assert curl(f"workloads/{workload['id']}/logs/") == "8192 MiB\n"
    assert (lab.line()["used"], lab.line()["free"]) == (1, 0)
    assert "Running" in lab.kubectl("get", "pod", "-l", "app.kubernetes.io/name=demo")

    assert (
        json.loads(curl(f"workloads/{workload['id']}/release/", "-X", "POST"))["state"]
        == "releasing"
    )
    assert lab.until(workload, "released")["finished"]
    assert lab.everything() == []
    assert (lab.line()["used"], lab.line()["free"]) == (0, 1)
    assert lab.log(workload) == "8192 MiB\n"
    eventually(lambda: lab.quota()["status"]["used"][SLICE_KEY] == "0")


def test_stopping_gives_the_gpu_back_and_starting_is_a_new_run(lab):
    workload = lab.run(command="echo first; sleep 3600")
    lab.act(workload, "stop")
    lab.until(workload, "stopped")
    assert (lab.everything(), lab.line()["used"], lab.log(workload)) == ([], 0, "first\n")
    assert lab.post("demo").json()["code"] == "name_taken"

    ok(lab.api.patch(f"workloads/{workload['id']}/", json={"command": "echo second; sleep 3600"}))
    lab.act(workload, "start")
    lab.until(workload, "running")

    assert lab.log(workload) == "second\n"
    first, second = ok(lab.api.get(f"workloads/{workload['id']}/runs/"))["results"]
    assert moment(first["held_from"]) <= moment(first["held_until"])
    assert second["held_from"] is not None
    assert second["held_until"] is None


@pytest.mark.slow
def test_a_launch_straight_after_a_release_is_accepted_and_runs(new_lab):
    lab = new_lab(grant=1)
    for _ in range(4):
        workload = lab.run("same-name")
        lab.act(workload, "release")
        lab.until(workload, "released")
        assert "blocked_by_quota" not in [reason for _, reason in lab.history(workload)]


@pytest.mark.slow
def test_the_command_and_environment_reach_the_container_unchanged(lab):
    env = {"P": "pa$$word", "REF": "$(P) $$(P) é"}
    workload = lab.run(command='echo "$P"\r\necho "$REF"\r\necho \'$(P)\'\r\nsleep 3600', env=env)
    assert lab.log(workload) == "pa$$word\n$(P) $$(P) é\n$(P)\n"


@pytest.mark.slow
def test_the_longest_name_and_one_that_starts_with_a_digit_run(lab):
    assert lab.run("n" * 50)["name"] == "n" * 50
    assert lab.run("0301-demo")["name"] == "0301-demo"


@pytest.mark.slow
def test_kubectl_applies_the_downloaded_manifest_as_it_is(lab):
    env = {
        "A": "y",
        "B": "1e3",
        "C": "0o7",
        "D": "line\n  two\n",
        "E": "#: \t\x85\u2028é😀",
        "F": "",
    }
    workload = lab.run(env=env)
    text = lab.api.get(f"workloads/{workload['id']}/manifest/").text
    lab.act(workload, "release")
    lab.until(workload, "released")

    lab.kubectl("apply", "-f", "-", stdin=text)

    assert "gpu-portal/" not in text
    applied = {e["name"]: e.get("value", "") for e in lab.pod()["spec"]["containers"][0]["env"]}
    tuning = {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
    assert applied == {"HOME": "/home/user", "USER": "user", **tuning, **env}
    eventually(lambda: lab.line()["outside"] == 1)


def test_a_preview_is_checked_by_the_cluster_and_creates_nothing(lab):
    lab.quota()
    preview = ok(lab.api.post("workloads/preview/", json=lab.body("demo", memory="1 GB")))

    assert (preview["warnings"], preview["would_wait"], preview["memory"]) == ([], False, "1Gi")
    assert list(yaml.safe_load_all(preview["yaml"])) == preview["objects"]
    assert [obj["kind"] for obj in preview["objects"]] == ["ResourceClaimTemplate", "Deployment"]
    assert (lab.everything(), lab.workloads()) == ([], [])


@pytest.mark.slow
def test_a_service_with_a_port_is_running_only_once_it_answers(lab):
    lab.by_hand()
    workload = lab.launch(port=8080, health_path="/healthz")
    pod = lab.pod()
    assert pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"] == "/healthz"

    lab.set_status(pod, {"running": {}}, ready=False)
    eventually(lambda: "does not answer on port 8080" in lab.get(workload)["message"])
    assert lab.get(workload)["state"] == "pending"

    lab.set_status(pod, {"running": {}}, ready=True)
    lab.until(workload, "running")


@pytest.mark.slow
def test_changing_the_tag_of_a_pinned_image_pins_the_new_tag(new_lab):
    lab = new_lab(grant=0)
    workload = lab.act(lab.launch(queue=True, image="python:3.11"), "stop")
    edit = {"image": workload["image"].replace("3.11", "3.12", 1)}
    edited = ok(lab.api.patch(f"workloads/{workload['id']}/", json=edit))
    assert edited["image"] == lab.launch("other", queue=True, image="python:3.12")["image"]


@pytest.mark.slow
def test_the_log_from_before_a_restart_is_told_from_the_present_one(lab):
    workload = lab.launch(command="echo begun; sleep 2; echo crashed; exit 1")
    eventually(lambda: lab.log(workload) == "begun\n")
    assert lab.log(workload, previous=True) == ""

    eventually(lambda: lab.log(workload, previous=True) == "begun\ncrashed\n")
    assert lab.log(workload, previous=True, tail=1) == "crashed\n"

"""What the simulated kubelet does for work that ends."""

from portal.sandbox.nodes.timestamps import moment_of
from tests.support.waiting import eventually


def run_once(rig, script, attempts):
    spec = rig.pod_spec(script)
    [container] = spec["containers"]
    container["args"] = container["command"]
    container["command"] = ["/bin/sh", "-c", "echo not interpreted", "run-once", str(attempts)]
    return spec


def with_secret(spec, **source):
    spec["volumes"] = [{"name": "gate", "secret": {"secretName": "gate", **source}}]
    spec["containers"][0]["volumeMounts"] = [{"name": "gate", "mountPath": "/gate"}]
    return spec


def test_an_indexed_job_s_pods_take_turns_on_one_gpu_and_keep_their_logs(kube, rig):
    rig.add_node(resources={"nvidia.com/gpu": 1})
    pod = rig.pod_spec("echo $HOSTNAME is $JOB_COMPLETION_INDEX; true", restart="Never")
    pod["nodeSelector"] = {"rig": rig.name}
    pod["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
    rig.create("batch/v1", "Job", "job", {**spec, "template": {"spec": pod}})
    eventually(lambda: [each["status"]["phase"] for each in rig.pods()] == ["Succeeded"] * 2)
    logs = [rig.log(f"{rig.namespace}/pods/{each['metadata']['name']}") for each in rig.pods()]
    assert logs == ["job-0 is 0\n", "job-1 is 1\n"]


def test_a_deadline_ends_every_pod_that_has_not_finished(kube, rig):
    specs = {
        "running": rig.pod_spec("echo begun; sleep 3600; echo late", restart="Never"),
        "restarting": rig.pod_spec("false"),
        "waiting": with_secret(rig.pod_spec("true", restart="Never")),
        "quick": rig.pod_spec("true", restart="Never"),
    }
    pods = {
        name: rig.start({**spec, "activeDeadlineSeconds": 2}, name) for name, spec in specs.items()
    }
    for name in ("running", "restarting", "waiting"):
        rig.reaches(pods[name], "Failed")
        assert kube.get(pods[name])["status"]["reason"] == "DeadlineExceeded"
    assert rig.phase(pods["quick"]) == "Succeeded"
    started = kube.get(pods["running"])["status"]["startTime"]
    ended = rig.container(pods["running"])["state"]["terminated"]["finishedAt"]
    assert moment_of(ended) - moment_of(started) >= 2
    assert rig.log(pods["running"]) == "begun\n"


def test_a_pod_waits_for_its_secret_and_then_no_longer_needs_it(kube, rig):
    pod = rig.start(with_secret(rig.pod_spec("sleep 0.3", restart="Never")))
    rig.reaches(rig.start(with_secret(rig.pod_spec("sleep 60"), optional=True), "free"), "Running")
    rig.waits_with(pod, "ContainerCreating")
    assert rig.phase(pod) == "Pending"
    assert 'secret "gate" not found' in rig.warnings("Pod")["FailedMount"]

    metadata = {"name": "gate", "namespace": rig.name}
    secret = kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    eventually(lambda: rig.phase(pod) != "Pending", timeout=5)
    kube.delete(kube.path_of(secret))
    rig.reaches(pod, "Succeeded")


def test_run_once_idles_after_its_job_and_a_new_pod_starts_afresh(kube, rig):
    for _ in range(2):
        pod = rig.start(run_once(rig, "echo done", attempts=3))
        eventually(lambda pod=pod: "running" in rig.container(pod)["state"], timeout=5)
        container = rig.container(pod)
        assert container["restartCount"] == 1
        assert container["lastState"]["terminated"]["exitCode"] == 0
        assert (rig.log(pod), rig.log(pod, previous=True)) == ("", "done\n")
        kube.delete(pod, gracePeriodSeconds=0)


def test_run_once_tries_a_failed_job_again(rig):
    pod = rig.start(run_once(rig, "echo trying; exit 7", attempts=2))
    rig.waits_with(pod, "CrashLoopBackOff")
    container = rig.container(pod)
    assert (container["restartCount"], container["lastState"]["terminated"]["exitCode"]) == (1, 7)
    assert rig.log(pod) == rig.log(pod, previous=True) == "trying\n"

"""The portal in external mode, with no more rights than Kube-DC gives a project admin."""

import pytest

from gpu.clusterconfig import rbac
from gpu.controllers.workload.backoff import reset_backoff
from gpu.kube.client import connect
from gpu.kube.connection_check import check_connection
from gpu.kube.restores.markers import ClusterMarker
from gpu.models import Cluster, Marker, Product
from gpu.rules.text.names import MAX_NAME
from gpu_portal import Client, PortalError
from tests.support.data.archives import archive_of
from tests.support.lab import ok
from tests.support.plugins.live import ROOMY, ROOMY_KEY, add_product
from tests.support.processes import frozen
from tests.support.servers.kube_dc import kube_dc_cluster
from tests.support.waiting import eventually

QUOTA = {ROOMY_KEY: "2", "requests.amd.com/gpu": "2"}


@pytest.fixture(scope="module")
def platform(demo, control_plane, live_database):
    with kube_dc_cluster("kube-dc", control_plane, live_database) as platform:
        platform.configure(storage_allowance="20Gi")
        with live_database():
            cluster = Cluster.objects.get(slug=platform.slug)
            add_product(cluster, ROOMY, slug="dc-slice")
            add_product(cluster, Product.objects.get(slug="mi300x").spec, slug="dc-whole")
        yield platform


@pytest.fixture
def lab(platform, new_lab):
    lab = platform.new_lab(new_lab, "dc-whole", QUOTA)
    platform.proxy.forbidden.clear()
    yield lab
    platform.proxy.clear()


def job_accounts(lab):
    return [a for a in lab.objects("serviceaccounts") if a["metadata"]["name"] != "default"]


def refused_a_pod(lab):
    return [e for e in lab.objects("events") if e["reason"] == "FailedCreate"]


@pytest.mark.slow
def test_a_volumes_files_say_what_works_without_exec_and_start_no_pod(lab, tmp_path):
    lab.volume(size="1Gi")
    client = Client(lab.demo["url"], lab.demo["users"]["tenant"]["token"])
    with pytest.raises(PortalError, match="attach the volume to a notebook") as refused:
        client.copy("volume/data:", tmp_path, project=lab.slug)
    assert (refused.value.code, lab.everything()) == ("exec_denied", [])


@pytest.mark.slow
def test_jobs_secrets_uploads_volumes_and_logs_need_no_right_that_the_role_lacks(
    lab, platform, orm
):
    lab.volume(size="1Gi")
    ok(lab.api.post(f"projects/{lab.slug}/secrets/", json={"name": "key", "value": "42"}), 201)
    fields = {"kind": "job", "command": "echo ran; exit 3", "secret_env": {"KEY": "key"}}
    fields["upload"] = lab.upload(archive_of({"train.py": ""}))
    jobs = [
        lab.launch("w" * MAX_NAME, volumes=[{"name": "data"}], **fields),
        lab.launch("slice", product="dc-slice", **fields),
    ]
    for job in jobs:
        ended = lab.until(job, "failed", "exited_with_error")
        assert (ended["exit_code"], lab.log(job)) == (3, "ran\n")
    lab.until(lab.act(lab.run(product="dc-slice"), "stop"), "stopped")

    assert lab.everything() == []
    eventually(lambda: job_accounts(lab) == [] and lab.objects("secrets") == [])
    assert platform.refused() <= {"GET leases"}
    report = check_connection(Cluster.objects.get(slug=platform.slug))
    assert report.ok, report.message


def test_a_job_has_no_pod_until_it_is_activated(lab, platform):
    pull_secrets = {"imagePullSecrets": [{"name": "the-platforms"}]}
    eventually(lambda: lab.kube.patch(lab.path("serviceaccounts", "default"), pull_secrets))
    activation = platform.proxy.hold("POST", "/serviceaccounts")
    job = lab.launch(kind="job", command="sleep 3600")
    assert activation.arrived.wait(30)
    eventually(lambda: refused_a_pod(lab))
    assert lab.objects("pods") == []

    activation.release()
    lab.until(job, "running")
    spec = lab.pod()["spec"]
    assert spec["imagePullSecrets"] == pull_secrets["imagePullSecrets"]
    assert spec["automountServiceAccountToken"] is False

    # Without the right to patch, `reset_backoff` does nothing, and is no error.
    with platform.database():
        reset_backoff(job["id"])
    assert "PATCH jobs" in platform.refused()


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["/jobs", "/serviceaccounts"])
def test_a_job_runs_once_when_a_reply_is_lost(lab, platform, lost):
    fault = platform.proxy.lose_reply("POST", lost)
    lab.until(lab.launch(kind="job", command="echo done"), "succeeded")
    made = [e for e in lab.objects("events") if e["reason"] == "SuccessfulCreate"]
    assert (fault.hits, len(made)) == (1, 1)


@pytest.mark.slow
def test_a_create_that_arrives_after_the_job_has_finished_runs_nothing(lab, platform, sandbox):
    late = platform.proxy.hold("POST", "/jobs")
    job = lab.launch(kind="job", command="sleep 3")
    assert late.arrived.wait(30)
    sandbox.children["worker"].kill()
    # Even an account that has outlived its Job must not activate the late one.
    (account,) = eventually(lambda: job_accounts(lab), 60)
    path = lab.path("serviceaccounts", account["metadata"]["name"])
    lab.kube.patch(path, {"metadata": {"ownerReferences": None}})
    lab.until(job, "succeeded", timeout=60)

    with frozen(sandbox.children["watcher"].pid):
        late.release()
        (again,) = eventually(lambda: lab.objects("jobs"))
        uid = again["metadata"]["uid"]
        eventually(lambda: uid in [e["involvedObject"]["uid"] for e in refused_a_pod(lab)])
        assert lab.objects("pods") == []
    eventually(lambda: lab.everything() == [])


@pytest.mark.slow
def test_a_job_that_is_deleted_before_its_activation_is_not_made_again(lab, platform):
    activation = platform.proxy.hold("POST", "/serviceaccounts")
    job = lab.launch(kind="job", command="echo done")
    assert activation.arrived.wait(30)
    lab.kube.delete(lab.path("jobs", "demo"), propagationPolicy="Background")
    activation.release()

    lab.until(job, "released", "removed_outside")
    assert lab.everything() == []
    eventually(lambda: job_accounts(lab) == [])


@pytest.mark.slow
def test_the_restore_marker_is_kept_in_a_config_map(lab, platform, orm):
    lab.run(product="dc-slice")
    cluster = Cluster.objects.get(slug=platform.slug)
    marker = ClusterMarker(cluster, connect(cluster).transport.unguarded)
    first = eventually(marker.count)
    eventually(lambda: marker.count() > first)

    assert (marker.refusal(), Marker.objects.get(cluster=cluster).error) == ("", "")
    namespace = cluster.projects.order_by("pk")[0].namespace
    assert lab.kube.find(f"/api/v1/namespaces/{namespace}/configmaps/{rbac.MARKER}")

"""A platform such as Kube-DC owns namespaces and quota, and the portal has namespaced rights."""

import pytest

from gpu.clusterconfig import rbac
from gpu.kube.connection_check import check_connection
from gpu.models import Cluster
from tests.support.lab import ok
from tests.support.plugins.live import ROOMY, ROOMY_KEY, add_product, external_cluster
from tests.support.waiting import eventually

GRANTED = ["org-one", "org-two", "org-three", "org-four"]


@pytest.fixture(scope="module", autouse=True)
def platform(demo, control_plane, live_database):
    kube = control_plane.api
    for name in [*GRANTED, "org-closed"]:
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for obj in rbac.external_rbac(GRANTED):
        kube.create(obj)
    token = kube.token_for(GRANTED[0], rbac.NAME)
    server, ca_file = control_plane.server, control_plane.ca_file
    with external_cluster(live_database, "platform", server, ca_file, token) as cluster:
        with live_database():
            add_product(cluster, ROOMY, slug="roomy-external")
        yield


@pytest.fixture
def tenant_of(new_lab):
    def make(namespace, **quotas):
        lab = new_lab("roomy-external", grant=0, cluster="platform", namespace=namespace)
        for name, slices in quotas.items():
            lab.add("ResourceQuota", name, {"hard": {ROOMY_KEY: str(slices)}})
            lab.quota(name)
        return lab

    return make


def test_namespaced_rights_are_enough_from_launch_to_release(tenant_of, orm):
    lab = tenant_of("org-one", organisation=4, project=2)
    lab.add("ResourceQuota", "batch-only", {"hard": {"pods": "0"}, "scopes": ["Terminating"]})
    eventually(lambda: (lab.line()["limit"], lab.line()["limited_by"]) == (2, "project"))

    workload = lab.run(command="echo hello; sleep 3600")
    assert (lab.line()["free"], lab.log(workload)) == (1, "hello\n")
    assert ok(lab.api.get("products/roomy-external/"))["available"] is None
    lab.act(workload, "release")
    lab.until(workload, "released")

    quotas = sorted(quota["metadata"]["name"] for quota in lab.objects("resourcequotas"))
    assert quotas == ["batch-only", "organisation", "project"]
    assert check_connection(Cluster.objects.get(slug="platform")).ok


def test_a_grant_can_only_lower_the_platforms_quota(tenant_of):
    lab = tenant_of("org-two", project=2)
    eventually(lambda: lab.line()["limit"] == 2)
    lab.grant(1)
    assert (lab.line()["limit"], lab.line()["limited_by"]) == (1, "grants")
    lab.grant(5)
    assert (lab.line()["limit"], lab.line()["limited_by"]) == (2, "project")


@pytest.mark.slow
def test_with_no_quota_line_it_is_not_enabled_until_the_platform_adds_one(tenant_of):
    lab = tenant_of("org-three")
    eventually(lambda: lab.post("demo").json()["code"] == "quota_exceeded")
    assert "not enabled for this project. Ask your operator" in lab.post("demo").json()["detail"]

    queued = lab.launch(queue=True)
    lab.add("ResourceQuota", "project", {"hard": {ROOMY_KEY: "1"}})
    lab.until(queued, "running")


@pytest.mark.slow
def test_one_namespaces_403_harms_no_other(tenant_of):
    closed = tenant_of("org-closed", project=1)
    eventually(lambda: ok(closed.api.get(f"projects/{closed.slug}/"))["stale"])
    assert ok(closed.post("demo"), 503)["code"] == "quota_unknown"

    lab = tenant_of("org-four", project=1)
    eventually(lambda: lab.line()["limit"] == 1)
    assert not lab.run()["stale"]

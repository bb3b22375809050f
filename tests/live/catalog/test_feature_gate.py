"""With DRAConsumableCapacity off, the API server drops a slice's size without a word."""

import pytest

from gpu.backends import BACKENDS
from gpu.clusterconfig import rbac
from gpu.clusterconfig.policy import slice_policies
from gpu.models import Cluster, Product
from portal.sandbox.services.kubeapi import KubeError
from tests.support.data.builders import manifest
from tests.support.lab import ok
from tests.support.plugins.live import ROOMY, ROOMY_KEY, add_product, external_cluster
from tests.support.waiting import eventually

NAMESPACES = ["no-policy", "with-policy", "no-kubevirt"]


@pytest.fixture(scope="module")
def old_cluster(demo, sandbox, live_database):
    plane = sandbox.bare_cluster(consumable_capacity=False)
    for name in NAMESPACES:
        plane.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for obj in rbac.external_rbac(NAMESPACES):
        plane.api.create(obj)
    token = plane.api.token_for(NAMESPACES[0], rbac.NAME)
    with external_cluster(live_database, "old", plane.server, plane.ca_file, token) as cluster:
        with live_database():
            add_product(cluster, ROOMY, slug="roomy-old")
        yield plane.api


@pytest.mark.slow
def test_a_product_whose_api_is_missing_says_so_and_the_rest_do_not(old_cluster, new_lab, orm):
    machine = Product.objects.get(slug="v100-vm").spec
    add_product(Cluster.objects.get(slug="old"), machine, slug="vm-old")
    lab = new_lab("vm-old", grant=0, cluster="old", namespace="no-kubevirt")

    def problem(slug):
        return ok(lab.api.get(f"products/{slug}/"))["problem"]

    assert "needs KubeVirt" in eventually(lambda: problem("vm-old"))
    assert "needs KubeVirt" in ok(lab.post("vm", kind="vm"), 400)["errors"]["product"][0]
    assert problem("roomy-old") == ""


def refuses(kube, namespace):
    try:
        kube.create(manifest(ROOMY, namespace=namespace)[0], dry_run=True)
    except KubeError:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("namespace", NAMESPACES[:2])
def test_a_slice_is_refused_with_the_cause(old_cluster, new_lab, namespace):
    if namespace == "with-policy":
        for obj in slice_policies([BACKENDS[ROOMY.backend].slice_terms(ROOMY)]):
            old_cluster.apply(obj)
        eventually(lambda: refuses(old_cluster, namespace))
    lab = new_lab("roomy-old", grant=0, cluster="old", namespace=namespace)
    lab.kube = old_cluster
    lab.add("ResourceQuota", "project", {"hard": {ROOMY_KEY: "1"}})
    eventually(
        lambda: lab.line()["limit"] and not lab.api.get(f"projects/{lab.slug}/").json()["stale"]
    )

    (warning,) = ok(lab.api.post("workloads/preview/", json=lab.body("demo")))["warnings"]
    failed = lab.until(lab.launch(), "failed", "rejected_by_cluster")

    assert "DRAConsumableCapacity" in warning
    assert "DRAConsumableCapacity" in failed["message"]
    assert lab.everything() == []

"""What the watcher records for the operator's front page."""

import pytest
from django.db import connection

from portal.sandbox.nodes.gpus.cards import GpuCard, plugin_labels
from portal.sandbox.nodes.hardware import add_plugin_node, remove_node
from tests.support.lab import ok
from tests.support.plugins.live import ROOMY_KEY
from tests.support.waiting import eventually


def holders(lab, node):
    found = ok(lab.operator.get("nodes/", params={"cluster": "sandbox", "name": node}))["results"]
    return [
        (pool["name"], holder["workload"] and holder["workload"]["name"], holder["takes"])
        for node in found
        for pool in node["pools"]
        for holder in pool["holders"]
        if holder["namespace"] in (lab.namespace, "default")
    ]


def overview(lab):
    return ok(lab.operator.get("overview/"))


def concerns(lab):
    return [c["code"] for c in overview(lab)["attention"] if c["name"] == lab.slug]


@pytest.mark.slow
def test_a_slice_is_shown_on_its_card_until_it_is_released(lab):
    workload = lab.run()
    slice_ = ("hami-gpu-0", "demo", {"cores": "1", "memory": "512Mi"})
    eventually(lambda: holders(lab, "roomy-node") == [slice_])
    lab.act(workload, "release")
    eventually(lambda: holders(lab, "roomy-node") == [])


@pytest.mark.slow
@pytest.mark.parametrize("in_project", [False, True])
def test_a_pod_that_is_not_the_portals_counts_whatever_its_labels(new_lab, kube, in_project):
    def outside():
        return next(p["outside"] for p in overview(lab)["products"] if p["product"] == "mi300x")

    lab = new_lab("mi300x", grant=4)
    lab.run()
    ours = lab.pod()
    container = {"name": "it", "image": "it", "resources": {"limits": {"amd.com/gpu": 2}}}
    metadata = {"name": "copy", "namespace": lab.namespace if in_project else "default"}
    labels = {k: v for k, v in ours["metadata"]["labels"].items() if k.startswith("gpu-portal/")}
    copy = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"labels": labels}}
    kube.create(
        copy | {"spec": {"containers": [container], "tolerations": [{"operator": "Exists"}]}}
    )
    try:
        both = [("amd.com/gpu", None, {"units": "2"}), ("amd.com/gpu", "demo", {"units": "1"})]
        eventually(lambda: holders(lab, "mi300x-node-1") == both and outside() == 2)
    finally:
        kube.delete(kube.path_of(copy))
    eventually(lambda: outside() == 0)


@pytest.mark.slow
def test_a_node_comes_and_goes_and_no_other_row_is_written(lab, kube, orm):
    def versions():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT n.name, n.xmin::text FROM gpu_nodestatus n JOIN gpu_cluster c "
                "ON c.id = cluster_id WHERE slug = 'sandbox' AND n.name IN ('passing', 'l4-node-1')"
            )
            return dict(cursor.fetchall())

    eventually(lambda: not holders(lab, "l4-node-1"))
    before = eventually(versions)
    labels = plugin_labels(GpuCard("Passing", 1024), 1)
    add_plugin_node(kube, "passing", resources={"nvidia.com/gpu": 1}, labels=labels)
    try:
        eventually(lambda: "passing" in versions())
    finally:
        remove_node(kube, "passing")
    eventually(lambda: versions() == before)


@pytest.mark.slow
@pytest.mark.parametrize("deleted", [False, True])
def test_an_edited_quota_is_reported_and_a_changed_grant_is_not(lab, deleted):
    for total in ("3", "4"):
        lab.grant(1)
        eventually(lambda total=total: lab.quota()["spec"]["hard"][ROOMY_KEY] == total)
    lab.run()
    assert concerns(lab) == []

    path = lab.path("resourcequotas", "gpu-portal")
    if deleted:
        lab.kube.delete(path)
    else:
        lab.kube.patch(path, {"spec": {"hard": {ROOMY_KEY: "99"}}})
    eventually(lambda: concerns(lab) == ["quota_edited"])

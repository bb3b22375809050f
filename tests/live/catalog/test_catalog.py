"""Every kind of GPU, placed by the real scheduler under the real quota."""

import pytest

from gpu.clusterconfig import rbac
from gpu.models import Cluster
from portal.sandbox.nodes.hardware import add_plugin_node, remove_node
from tests.support.data.builders import product_spec_of
from tests.support.lab import ok
from tests.support.plugins.live import add_product, external_cluster
from tests.support.waiting import eventually

NODES = {
    "v100-shared-8g": "gpu-node-",
    "a100-80g": "a100-node-",
    "l4-24g": "l4-node-",
    "mi300x": "mi300x-node-",
    "a100-mig-1g": "a100-mig-node-",
    "t4-timeslice": "t4-timeslice-node-",
    "t4-mps": "t4-mps-node-",
    "h100-dra": "h100-node-",
    "a30-cce-2g": "a30-cce-node-",
    "v100-vm": "v100-vm-node-",
}


def free(lab):
    products = ok(lab.api.get("products/", params={"cluster": "sandbox"}))["results"]
    return {
        product["slug"]: product["available"] for product in products if product["slug"] in NODES
    }


@pytest.mark.slow
def test_all_the_demos_products_run_side_by_side_in_one_namespace(new_lab):
    lab = new_lab(grant=0)
    idle = dict(zip(NODES, [8, 8, 2, 8, 7, 4, 4, 2, 11, 2], strict=True))
    eventually(lambda: free(lab) == idle)
    launched = {}
    for slug in NODES:
        lab.grant(1, slug)
        launched[slug] = lab.launch(
            slug, product=slug, kind="vm" if slug == "v100-vm" else "service"
        )

    for slug, workload in launched.items():
        assert lab.until(workload, "running")["node"].startswith(NODES[slug])
        assert (lab.line(slug)["used"], lab.line(slug)["free"]) == (1, 0)
    eventually(lambda: free(lab) == {slug: count - 1 for slug, count in idle.items()})

    for workload in launched.values():
        lab.act(workload, "release")
    for workload in launched.values():
        lab.until(workload, "released")
    assert lab.everything() == []


@pytest.mark.slow
def test_using_up_one_product_leaves_another_on_the_same_key_whole(new_lab):
    lab = new_lab("a100-80g", grant=2)
    lab.grant(1, "l4-24g")
    workload = lab.run("two", gpus=2, command="nvidia-smi -L; sleep 3600")
    assert lab.log(workload).count("A100") == 2

    assert lab.post("third").json()["code"] == "quota_exceeded"
    assert (lab.line("l4-24g")["limit"], lab.line("l4-24g")["free"]) == (1, 1)
    lab.run("other", product="l4-24g")
    assert lab.quota()["spec"]["hard"]["requests.nvidia.com/gpu"] == "3"


@pytest.mark.slow
def test_a_whole_gpu_waits_rather_than_land_on_a_time_sliced_node_of_its_model(new_lab, kube):
    model = {"cfke.io/accelerator-name": "L4", "cfke.io/provider": "GCP"}
    sliced = model | {"nvidia.com/gpu.sharing-strategy": "time-slicing"}
    add_plugin_node(kube, "l4-sliced", resources={"nvidia.com/gpu": 8}, labels=sliced)
    try:
        lab = new_lab("l4-24g", grant=3)
        assert lab.run("both", gpus=2)["node"] == "l4-node-1"
        third = lab.until(lab.launch("third"), "pending", "waiting_for_gpu")
        assert "asking its cloud" in third["message"]

        add_plugin_node(kube, "l4-new", resources={"nvidia.com/gpu": 1}, labels=model)
        assert lab.until(third, "running")["node"] == "l4-new"
        lab.act(third, "release")
        lab.until(third, "released")
    finally:
        remove_node(kube, "l4-sliced")
        remove_node(kube, "l4-new")


@pytest.mark.slow
def test_packing_fills_one_node_and_fragmentation_is_named(new_lab):
    lab = new_lab("a100-80g", grant=12)
    eventually(lambda: free(lab)["a100-80g"] == 8)
    small = [lab.run(f"one-{n}") for n in range(4)]
    assert len({workload["node"] for workload in small}) == 1
    assert lab.run("two", gpus=2)["node"] != small[0]["node"]

    for workload in small[:2]:
        lab.until(lab.act(workload, "release"), "released")
    large = lab.launch("four", gpus=4)
    eventually(
        lambda: "4 GPUs of this kind are free, but not 4 on one" in lab.get(large)["message"]
    )
    assert lab.get(large)["reason"] == "waiting_for_gpu"


@pytest.mark.slow
def test_a_fraction_is_refused_by_a_stock_api_server_in_plain_words(new_lab, proxy, orm):
    fraction = product_spec_of(
        "cce_fraction", fraction="0.1", node_labels="a=b", card_memory_mib=24258
    )
    add_product(Cluster.objects.get(slug="proxied"), fraction, slug="tenth")
    lab = new_lab("tenth", cluster="proxied")
    lab.quota()

    preview = ok(lab.api.post("workloads/preview/", json=lab.body("demo")))
    failed = lab.until(lab.launch(), "failed", "rejected_by_cluster")
    assert preview["gpu_memory_mib"] == 2304
    assert "a fraction needs CCE" in preview["warnings"][0]
    assert "a fraction needs CCE" in failed["message"]


@pytest.fixture
def undiscovered(demo, control_plane, orm, live_database):
    """The sandbox's cluster again, with an empty catalog."""
    token = control_plane.api.token_for(rbac.NAMESPACE, rbac.NAME)
    server, ca_file = control_plane.server, control_plane.ca_file
    with external_cluster(live_database, "fresh", server, ca_file, token) as cluster:
        yield cluster


def test_discovery_proposes_each_kind_until_it_is_confirmed(lab, undiscovered):
    def proposals():
        found = ok(lab.operator.get("clusters/fresh/proposals/"))["results"]
        return [proposal for proposal in found if "card" not in proposal["gpu_model"]]

    assert {(p["backend"], p["gpu_model"], p["memory_mib"]) for p in proposals()} == {
        ("shared_slice", "Tesla V100 PCIE 32GB", 8192),
        ("whole", "NVIDIA A100 SXM4 80GB", 81920),
        ("whole", "L4", 24576),
        ("whole", "AMD Instinct MI300X OAM", 196608),
        ("mig", "NVIDIA A100 SXM4 80GB", 9728),
        ("time_slicing", "Tesla T4", 15360),
        ("mps", "Tesla T4", 3840),
        ("dra", "NVIDIA H100 80GB HBM3", 81559),
        ("cce", "NVIDIA A30", 2048),
        ("vm", "V100 PCIE", 32768),
    }
    assert proposals()[0]["settings"]["device_class"] == "kube-dc-nvidia-v100-shared-8g"
    assert not undiscovered.products.exists()

    for proposal in proposals():
        ok(lab.operator.post("products/", json=proposal | {"cluster": "fresh"}), 201)
    assert proposals() == []

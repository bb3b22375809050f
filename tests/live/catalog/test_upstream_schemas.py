"""What the portal sends to add-ons, checked by a real API server against their own schemas."""

import copy

import pytest

from gpu.rules.catalog.products import Scheduling
from gpu.rules.kube import activation
from portal.sandbox.services.crds import install_crds
from portal.sandbox.services.kubeapi import JSON_PATCH, KubeError
from tests.support.data import statuses
from tests.support.data.builders import DIGEST, SSH_KEY, manifest, product_spec_of
from tests.support.upstream import crds

FILES = ["batch.volcano.sh_jobs", "kubevirt.io_virtualmachines", "kueue.x-k8s.io_workloads"]
GPUS = product_spec_of("whole", node_labels="a=b", per_node=8)
GANG = {"kind": "job", "workers": 2, "gpus": 2, "max_runtime": 60, "command": "torchrun train.py"}


def machine(kube_dc, **changes):
    device = "nvidia.com/GV100GL_TESLA_V100_PCIE_32GB"
    product_spec = product_spec_of(
        "vm", device_name=device, profile="passthrough", kube_dc=kube_dc, per_node=2
    )
    return manifest(
        product_spec, namespace="default", run="1", kind="vm", ssh_keys=[SSH_KEY], **changes
    )


@pytest.fixture(scope="module")
def upstream(sandbox):
    definitions = crds(*FILES)
    api = sandbox.bare_cluster(consumable_capacity=True).api
    install_crds(api, *definitions)
    return api


def gang(**scheduling):
    plan = Scheduling(priority_class="high", **scheduling)
    return manifest(GPUS, namespace="default", run="1", scheduling=plan, **GANG)


@pytest.mark.slow
@pytest.mark.parametrize(
    "objects",
    [
        gang(volcano_queue="default"),
        gang(local_queue="team"),
        machine(True)[1:],
        machine(False, gpus=2)[1:],
    ],
    ids=["Volcano", "Kueue", "KubeVirt on Kube-DC", "KubeVirt"],
)
def test_a_suspended_object_is_accepted_and_activation_restores_it(upstream, objects):
    *attachments, wanted = objects
    for attachment in attachments:
        upstream.create(attachment, dry_run=True)
    meant = upstream.create(wanted, dry_run=True)
    stored = upstream.create(activation.suspended(wanted))
    path = upstream.path_of(stored)
    try:
        assert activation.is_suspended(stored)
        patch = activation.activation_patch(wanted, stored["metadata"]["uid"])
        active = upstream.patch(path, patch, JSON_PATCH, fieldValidation="Strict")
        assert not activation.has_drifted(active)
        for key in meant["spec"].keys() - {"selector", "template"}:
            assert active["spec"][key] == meant["spec"][key]
        assert active["metadata"]["labels"] == wanted["metadata"]["labels"]
    finally:
        upstream.delete(path, propagationPolicy="Background")


@pytest.mark.slow
def test_the_schemas_do_refuse_a_misspelt_field(upstream):
    for wanted in (gang(volcano_queue="default")[-1], machine(True)[-1]):
        wanted["spec"]["runStratgy"] = "Always"
        with pytest.raises(KubeError, match="unknown field"):
            upstream.create(wanted, dry_run=True)


@pytest.mark.slow
def test_the_disk_fits_the_data_volume_schema_that_kubevirt_embeds(upstream):
    disk, _, wanted = copy.deepcopy(machine(True))
    wanted["spec"]["dataVolumeTemplates"] = [{"spec": disk["spec"]}]
    assert (
        upstream.create(wanted, dry_run=True)["spec"]["dataVolumeTemplates"][0]["spec"]
        == disk["spec"]
    )


def test_a_machine_keeps_to_kube_dcs_rules():
    disk, keys, wanted = machine(True)
    template = wanted["spec"]["template"]
    spec, profile = template["spec"], "kube-dc.com/gpu-profile"
    assert wanted["metadata"]["labels"][profile] == template["metadata"]["labels"][profile]
    assert spec["domain"]["devices"]["gpus"] == [
        {"name": "gpu0", "deviceName": "nvidia.com/GV100GL_TESLA_V100_PCIE_32GB"}
    ]
    assert spec["evictionStrategy"] == "None"
    assert not {"hostDevices", "nodeSelector", "affinity"} & {*spec, *spec["domain"]["devices"]}
    assert spec["networks"][0]["multus"] == {"networkName": "default/default", "default": True}
    source = {"url": f"docker://docker.io/nvidia/cuda@{DIGEST}", "pullMethod": "node"}
    assert disk["spec"]["source"] == {"registry": source}
    assert spec["accessCredentials"][0]["sshPublicKey"] == {
        "source": {"secret": {"secretName": keys["metadata"]["name"]}},
        "propagationMethod": {"qemuGuestAgent": {"users": ["ubuntu"]}},
    }


@pytest.mark.slow
def test_the_statuses_that_other_tests_play_are_ones_that_upstream_could_write(upstream):
    pod = gang(local_queue="team")[-1]["spec"]["template"]
    workload = {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "Workload",
        "metadata": {"name": "played", "namespace": "default"},
        "spec": {"active": False, "podSets": [{"name": "main", "count": 2, "template": pod}]},
    }
    played = [
        (workload, [{"conditions": conditions} for conditions, _, _ in statuses.KUEUE]),
        (gang(volcano_queue="default")[-1], [{"state": {"phase": p}} for p in statuses.VOLCANO]),
    ]
    for obj, reports in played:
        path = upstream.path_of(upstream.create(obj))
        for status in reports:
            stored = upstream.patch(f"{path}/status", {"status": status}, fieldValidation="Strict")
            assert stored["status"] == status
        upstream.delete(path)

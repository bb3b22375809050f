"""Virtual machines. The sandbox stands in for KubeVirt; quota and scheduling are real."""

import pytest

from portal.sandbox.nodes.kubevirt import manifests
from tests.support.data import statuses
from tests.support.data.builders import SSH_KEY
from tests.support.lab import ok
from tests.support.waiting import eventually

UBUNTU = {"kind": "vm", "image": "quay.io/containerdisks/ubuntu:24.04", "ssh_keys": [SSH_KEY]}


@pytest.fixture
def lab(new_lab):
    return new_lab("v100-vm", grant=3)


def disks(lab):
    return [disk["metadata"]["uid"] for disk in lab.objects("datavolumes")]


def test_a_machine_shows_its_address_and_keeps_its_disk_until_it_is_released(lab):
    machine = lab.run(**UBUNTU)
    (instance,), (keys,), disk = (
        lab.objects("virtualmachineinstances"),
        lab.objects("secrets"),
        disks(lab),
    )
    assert machine["address"] == instance["status"]["interfaces"][0]["ipAddress"]
    assert machine["address"] in machine["message"]
    assert len(keys["data"]) == len(disk) == 1

    assert lab.until(lab.act(machine, "stop"), "stopped")["address"] is None
    assert (lab.everything(), lab.line()["used"], disks(lab)) == ([], 0, disk)
    edit = lab.api.patch(f"workloads/{machine['id']}/", json={"image": "quay.io/other/os:1"})
    assert "disk has been made" in ok(edit, 400)["errors"]["image"][0]

    lab.until(lab.act(machine, "start"), "running")
    assert disks(lab) == disk

    lab.until(lab.act(machine, "stop"), "stopped")
    lab.act(machine, "release")
    eventually(lambda: disks(lab) == lab.objects("secrets") == [])


@pytest.mark.slow
def test_a_machine_whose_disk_was_deleted_says_so_before_it_gets_a_new_one(lab):
    machine = lab.run(**UBUNTU)
    lab.until(lab.act(machine, "stop"), "stopped")
    (disk,) = lab.objects("datavolumes")
    lab.kube.delete(lab.path("datavolumes", disk["metadata"]["name"]))
    eventually(lambda: disks(lab) == [])

    refused = lab.until(lab.act(machine, "start"), "stopped", "volume_missing")
    assert "the files on it are lost" in refused["message"]
    lab.until(lab.act(machine, "start"), "running")
    assert len(disks(lab)) == 1


@pytest.mark.slow
def test_a_machine_waits_for_a_card_and_a_release_takes_the_disk_too(lab):
    first = lab.run("first", gpus=2, **UBUNTU)
    second = lab.until(lab.launch("second", **UBUNTU), "pending", "waiting_for_gpu")
    lab.act(first, "release")
    lab.until(second, "running")
    eventually(lambda: len(disks(lab)) == 1)


@pytest.mark.slow
def test_a_machine_halted_from_outside_is_put_back_and_one_deleted_keeps_its_disk(lab):
    machine, path = lab.run(**UBUNTU), lab.path("virtualmachines", "demo")
    lab.kube.patch(path, {"spec": {"runStrategy": "Halted"}})
    eventually(lambda: lab.kube.get(path)["spec"]["runStrategy"] == "Always")

    lab.kube.delete(path)
    assert "disk is kept" in lab.until(machine, "released", "removed_outside")["message"]
    assert len(disks(lab)) == 1
    lab.act(machine, "release")
    eventually(lambda: disks(lab) == [])


@pytest.mark.slow
def test_a_machine_over_quota_is_not_left_looking_as_if_it_were_starting(lab):
    lab.by_hand()
    machine = lab.until(lab.launch(**UBUNTU), "pending", "starting")
    lab.add("ResourceQuota", "late", {"hard": {"pods": "0"}})
    lab.quota("late")
    lab.by_hand(False)
    lab.until(machine, "pending", "blocked_by_quota")


@pytest.mark.slow
def test_a_disk_that_cannot_be_made_is_named(lab):
    lab.by_hand()
    machine = lab.until(lab.launch(**UBUNTU), "pending", "starting")
    refused = statuses.condition("Bound", "False", "ErrClaimNotValid", "no default storage class")
    path = lab.path("datavolumes", lab.objects("datavolumes")[0]["metadata"]["name"])
    lab.kube.patch(f"{path}/status", {"status": {"conditions": [refused]}})
    assert "no default storage class" in lab.until(machine, "pending", "disk_failed")["message"]


@pytest.mark.slow
def test_a_machine_whose_image_is_missing_says_so_and_can_be_released(lab):
    machine = lab.launch(**UBUNTU | {"image": "quay.io/containerdisks/missing:1"})
    failed = lab.until(machine, "pending", "disk_failed")
    assert "its image could not be downloaded" in failed["message"]
    assert "containerdisks/missing" in failed["detail"]
    assert lab.objects("pods") == []
    lab.until(lab.act(machine, "release"), "released")
    eventually(lambda: disks(lab) == [])


@pytest.mark.slow
def test_a_cap_has_to_hold_the_launcher_as_well_as_the_guest(new_lab):
    lab = new_lab("v100-vm", grant=1, cpu_cap="8", memory_cap="16Gi")
    for size in ({"cpu": "8", "memory": "8Gi"}, {"cpu": "2", "memory": "15Gi"}):
        refusal = ok(lab.post("large", **UBUNTU, **size), 409)
        assert refusal["code"] == "quota_exceeded"
        assert "KubeVirt" in refusal["detail"]
    lab.run(**UBUNTU, cpu="7", memory="14Gi")
    eventually(lambda: lab.quota()["status"]["used"]["requests.cpu"] == "7015m")


@pytest.mark.slow
def test_a_gpu_that_kubevirt_does_not_permit_fails_the_machine(lab):
    lab.by_hand()
    machine = lab.until(lab.launch(**UBUNTU), "pending", "starting")
    (made,) = eventually(lambda: lab.objects("virtualmachines"))
    instance = manifests.instance_of(made)
    del instance["metadata"]["finalizers"]
    path = lab.kube.path_of(lab.kube.create(instance))
    refused = statuses.condition("Synchronized", "False", "FailedCreate", statuses.NOT_PERMITTED)
    waiting = {"status": {"printableStatus": "WaitingForVolumeBinding"}}
    lab.kube.patch(f"{lab.kube.path_of(made)}/status", waiting)
    lab.kube.patch(f"{path}/status", {"status": {"phase": "Pending", "conditions": [refused]}})
    assert "permittedHostDevices" in lab.until(machine, "failed", "rejected_by_cluster")["message"]
    assert lab.line()["used"] == 0

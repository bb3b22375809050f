"""Virtual machines. The sandbox stands in for KubeVirt; quota and scheduling are real."""

import pytest

from tests.support import statuses
from tests.support.builders import SSH_KEY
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


def test_a_disk_that_cannot_be_made_is_named(lab):
    lab.by_hand()
    machine = lab.until(lab.launch(**UBUNTU), "pending", "starting")
    refused = statuses.condition("Bound", "False", "ErrClaimNotValid", "no default storage class")
    path = lab.path("datavolumes", lab.objects("datavolumes")[0]["metadata"]["name"])
    lab.kube.patch(f"{path}/status", {"status": {"conditions": [refused]}})
    assert "no default storage class" in lab.until(machine, "pending", "disk_failed")["message"]

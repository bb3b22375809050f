"""The provisioner, under the real scheduler and volume controllers."""

from pathlib import Path

import pytest

from portal.sandbox.nodes.storage import VOLUMES
from tests.support.waiting import eventually


def add_claim(rig, mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    return rig.kube.path_of(rig.create("v1", "PersistentVolumeClaim", "data", spec))


def mount(rig, name="pod", node=None):
    spec = rig.pod_spec("sleep 3600")
    spec["nodeSelector"] = {"kubernetes.io/hostname": node or rig.name}
    spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    spec["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    return rig.start(spec, name)


@pytest.mark.parametrize("mode", ["ReadWriteOnce", "ReadWriteMany"])
def test_a_claim_is_bound_for_its_first_pod_and_can_grow(kube, rig, mode):
    claim = add_claim(rig, mode)
    events = f"{rig.namespace}/events?fieldSelector=reason=WaitForFirstConsumer"
    eventually(lambda: kube.get(events)["items"])
    assert kube.get(claim)["status"] == {"phase": "Pending"}
    rig.reaches(mount(rig), "Running")
    bound = {"phase": "Bound", "accessModes": [mode], "capacity": {"storage": "1Gi"}}
    assert kube.get(claim)["status"] == bound

    larger = {"storage": "3Gi"}
    volume = kube.patch(claim, {"spec": {"resources": {"requests": larger}}})["spec"]["volumeName"]
    eventually(lambda: kube.get(claim)["status"] == bound | {"capacity": larger})
    assert kube.get(f"{VOLUMES}/{volume}")["spec"]["capacity"] == larger


def test_a_volume_follows_its_pods_and_goes_with_its_claim(kube, rig):
    claim, pods = add_claim(rig, "ReadWriteMany"), []
    for name, node in {"first": rig.name, "second": "cpu-node-1"}.items():
        pods.append(mount(rig, name, node))
        rig.reaches(pods[-1], "Running")
    volume = f"{VOLUMES}/{kube.get(claim)['spec']['volumeName']}"
    folder = Path(kube.get(volume)["spec"]["local"]["path"])
    (folder / "result").touch()
    for path in (claim, *pods):
        kube.delete(path)
    eventually(lambda: not kube.find(volume))
    assert not folder.exists()


def test_a_pod_waits_for_a_missing_claim(kube, rig):
    pod = mount(rig)
    (scheduled,) = eventually(lambda: kube.get(pod)["status"].get("conditions"))
    assert scheduled["reason"] == "Unschedulable"
    assert 'persistentvolumeclaim "data" not found' in scheduled["message"]
    add_claim(rig)
    rig.reaches(pod, "Running")

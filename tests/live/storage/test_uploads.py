"""An upload's objects on the cluster. The nodes are simulated, so nothing is unpacked."""

import random

import pytest

from gpu.rules.storage.uploads import MAX_UPLOAD_BYTES
from tests.support.data.archives import archive_of
from tests.support.lab import ok
from tests.support.waiting import eventually

TWO_PARTS = archive_of({"data": random.Random(0).randbytes(1_500_000)})


@pytest.mark.slow
def test_runs_share_one_copy_which_leaves_with_the_last_and_returns_for_the_next(lab):
    upload = lab.upload(TWO_PARTS)
    service = lab.launch("service", upload=upload, command="sleep infinity")
    job = lab.launch("job", kind="job", upload=upload, command="echo trained")
    lab.until(job, "succeeded")
    lab.until(service, "running")
    assert lab.log(job) == "trained\n"
    owner, *parts = lab.upload_objects()
    assert [part["ownerReferences"][0]["uid"] for part in parts] == [owner["uid"]] * 2

    lab.act(service, "stop")
    lab.until(service, "stopped")
    eventually(lambda: lab.upload_objects() == [])

    lab.act(service, "start")
    lab.until(service, "running")
    again, *parts = lab.upload_objects()
    assert again["name"] != owner["name"]
    (volume,) = [each for each in lab.pod()["spec"]["volumes"] if each["name"] == "upload"]
    mounted = [source["secret"]["name"] for source in volume["projected"]["sources"]]
    assert mounted == [part["name"] for part in parts]


@pytest.mark.slow
def test_a_part_that_was_deleted_with_kubectl_is_made_again_while_the_copy_is_in_use(lab):
    upload = lab.upload(TWO_PARTS)
    lab.run("other", upload=upload, command="sleep infinity")
    hit = lab.run("hit", upload=upload, command="sleep infinity")
    before = [each["name"] for each in lab.upload_objects()]
    lab.kube.delete(f"{lab.path('secrets')}/{before[-1]}")
    lab.kube.delete(f"{lab.path('deployments')}/hit")
    lab.until(hit, "released", "removed_outside")

    lab.run("again", upload=upload, command="sleep infinity")
    assert [each["name"] for each in lab.upload_objects()] == before


@pytest.mark.slow
def test_an_arrays_members_run_one_after_another_from_one_copy(shaky_lab, proxy):
    lab, fields = shaky_lab, {"kind": "job", "command": "true", "count": 3, "max_parallel": 1}
    body = lab.body("sweep", upload=lab.upload(TWO_PARTS), **fields)
    route = f"arrays/{ok(lab.api.post('arrays/', json=body), 201)['id']}/"

    eventually(lambda: ok(lab.api.get(route))["counts"].get("succeeded") == 3, timeout=60)
    assert proxy.requests.count(("POST", lab.path("secrets"))) == 2
    eventually(lambda: lab.upload_objects() == [])


@pytest.mark.slow
def test_the_server_takes_a_body_up_to_the_limit_and_explains_one_past_it(lab):
    route, headers = f"projects/{lab.slug}/uploads/", {"Content-Type": "application/gzip"}
    past = lab.api.post(route, content=bytes(MAX_UPLOAD_BYTES + 1), headers=headers)
    assert "at most 32MiB compressed" in ok(past, 400)["detail"]


@pytest.mark.slow
def test_a_copy_that_is_interrupted_is_finished_once_and_still_removed(shaky_lab, proxy):
    lab, faults = (
        shaky_lab,
        [proxy.lose_reply("POST", path) for path in ("/configmaps", "/secrets")],
    )
    faults.append(proxy.answer("DELETE", "/configmaps/upload-", 503))
    upload = lab.upload(TWO_PARTS)
    services = [lab.launch(name, upload=upload, command="sleep infinity") for name in "ab"]
    for service in services:
        lab.until(service, "running")
    assert len(lab.upload_objects()) == 3
    # Each part is sent once more after the lost reply, and not again for the second service.
    assert proxy.requests.count(("POST", lab.path("secrets"))) in (3, 4)

    for service in services:
        lab.until(lab.act(service, "release"), "released")
    eventually(lambda: lab.upload_objects() == [], timeout=60)
    assert [fault.hits for fault in faults] == [1, 1, 1]

import base64
import json

import pytest

from gpu.models import Secret
from tests.support.data.builders import DIGEST
from tests.support.lab import client_for, ok
from tests.support.waiting import eventually

VALUE = "pa$$word $(HOME)\nsecond line é"


def add(lab, name, value, **fields):
    ok(
        lab.api.post(
            f"projects/{lab.slug}/secrets/", json={"name": name, "value": value, **fields}
        ),
        201,
    )


def stored(lab, name, key):
    return base64.b64decode(lab.kube.get(lab.path("secrets", name))["data"][key]).decode()


def test_a_slice_gets_only_the_secrets_that_it_names_and_they_go_with_it(lab):
    add(lab, "token", VALUE)
    add(lab, "unused", "not this one")
    add(lab, "login", "s3cret", registry="ghcr.io", username="me")
    workload = lab.run(secret_env={"TOKEN": "token"}, image=f"ghcr.io/lab/model@{DIGEST}")

    spec = lab.pod()["spec"]
    assert stored(lab, **spec["containers"][0]["env"][-1]["valueFrom"]["secretKeyRef"]) == VALUE
    config = json.loads(stored(lab, spec["imagePullSecrets"][0]["name"], ".dockerconfigjson"))
    assert base64.b64decode(config["auths"]["ghcr.io"]["auth"]) == b"me:s3cret"
    assert sorted(key for secret in lab.objects("secrets") for key in secret["data"]) == [
        *(".dockerconfigjson", "token")
    ]

    lab.until(lab.act(workload, "stop"), "stopped")
    eventually(lambda: lab.objects("secrets") == [])


@pytest.mark.slow
def test_a_secret_that_cannot_be_read_stops_the_workload_with_that_cause(lab, orm):
    add(lab, "token", VALUE)
    Secret.objects.filter(project__slug=lab.slug).update(sealed_value="under a key that was lost")
    stopped = lab.until(lab.launch(secret_env={"TOKEN": "token"}), "stopped", "secret_missing")
    assert lab.everything() == []

    ok(lab.api.put(f"projects/{lab.slug}/secrets/token/", json={"value": "new"}))
    lab.until(lab.act(stopped, "start"), "running")


@pytest.mark.slow
def test_two_peoples_secrets_of_one_name_each_reach_only_their_own_pod(lab, demo):
    ok(lab.operator.post(f"projects/{lab.slug}/members/", json={"user": "teammate"}), 201)
    add(lab, "hf-token", "the tenant's")
    asked = {"secret_env": {"HF_TOKEN": "hf-token"}}
    with client_for(demo, "teammate") as teammate:
        own = {"name": "hf-token", "value": "the teammate's"}
        ok(teammate.post(f"projects/{lab.slug}/secrets/", json=own), 201)
        theirs = ok(teammate.post("workloads/", json=lab.body("theirs", **asked)), 201)
    lab.run("mine", **asked)
    lab.until(theirs, "running")

    values = {}
    for pod in lab.objects("pods"):
        reference = pod["spec"]["containers"][0]["env"][-1]["valueFrom"]["secretKeyRef"]
        values[pod["metadata"]["labels"]["app.kubernetes.io/name"]] = stored(lab, **reference)
    assert values == {"mine": "the tenant's", "theirs": "the teammate's"}

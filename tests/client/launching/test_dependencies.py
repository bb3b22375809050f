"""`run --after`, and `after` in Python."""

import pytest

from gpu_portal import PortalError
from tests.client.program import run

JOB = {"product": "roomy", "image": "nvidia/cuda:12.4.1"}


@pytest.mark.slow
def test_prerequisites_are_given_as_objects_ids_or_the_newest_of_a_name(client, cli, lab):
    older = client.launch(**JOB, name="gate", command="sleep 600").release().wait()
    gate = client.launch(**JOB, name="gate", command="sleep 600")
    body = lab.body("sweep", command="true", count=1, after=[gate.id])
    sweep = lab.api.post("arrays/", json=body).json()["id"]
    needs = client.launch(**JOB, command="true", after=gate, after_any=["gate", "sweep", older.id])
    assert (needs["after"], needs["after_any"]) == ([gate.id], [gate.id, sweep, older.id])
    for wrong in ("", ["nothing"], 7):
        with pytest.raises(PortalError) as refused:
            client.launch(**JOB, command="true", after=wrong)
        assert list(refused.value.errors) == ["after"]

    gate.release()
    assert needs.wait("1m").reason == "dependency_failed"
    failed = cli(*run("--after", "gate", "--wait", "--", "true"), status=123)
    assert "It needs gate to succeed" in failed.stderr

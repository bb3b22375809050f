"""What a tenant reads in the log of a command that a simulated node acts out."""

import shlex

import pytest

LISTED = ["sh", "-c", "echo loss 0.5; exit 3"]


@pytest.mark.slow
@pytest.mark.parametrize("command", [LISTED, shlex.join(LISTED)], ids=["as a list", "as typed"])
def test_a_command_that_names_its_own_shell_prints_and_ends(new_lab, command):
    lab = new_lab("a100-mig-1g", grant=1)
    job = lab.launch(kind="job", command=command)
    assert lab.until(job, "failed")["exit_code"] == 3
    assert lab.log(job) == "loss 0.5\n"

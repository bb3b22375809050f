"""Arrays from the command line and from Python."""

import signal

import pytest

from gpu_portal import PortalError
from gpu_portal.cli.main import parse
from tests.client.program import finish, run

JOB = {"product": "roomy", "image": "nvidia/cuda:12.4.1"}


@pytest.mark.slow
def test_a_sweep_is_followed_listed_and_retried_by_its_name(cli):
    sweep = ("--name", "tune", "--sweep", "CODE=0,3", "--max-parallel", "2", "--wait")
    done = cli(*run(*sweep, "--", "echo run $ARRAY_INDEX; exit $CODE"), status=3)
    assert "tune: 2 of 2 ended (1 succeeded, 1 failed)." in done.stderr
    assert "tune-1 (CODE=3): failed" in done.stderr

    _, row = cli("list", "--all").stdout.splitlines()
    assert " ".join(row.split()[4:10]) == "array failed 1 succeeded, 1 failed"
    _, row = cli("list", "--array", "tune", "--state", "failed").stdout.splitlines()
    assert row.split() == ["tune-1", "failed", "exited_with_error", "3", "CODE=3"]
    assert "CODE=0,3" in cli("show", "tune").stdout
    assert "such as tune-0" in cli("logs", "tune", status=125).stderr

    assert cli.json("retry", "tune", "--wait", status=3)["counts"]["failed"] == 1
    assert [each["name"] for each in cli.json("list", "--all")].count("tune-1") == 2


@pytest.mark.slow
def test_a_signal_releases_the_array_and_its_spec_launches_it_again(cli, client, tmp_path):
    waiter = cli.start(*run("--name", "many", "--array", "30", "--wait", "--", "sleep 600"))
    assert "many: 0 of 30 ended" in waiter.stderr.readline()
    waiter.send_signal(signal.SIGTERM)
    finish(waiter, 143)
    assert client.array("many").wait(30).counts["released"] == 30

    (file := tmp_path / "many.yaml").write_text(cli("show", "many", "--spec").stdout)
    again = cli("run", "-f", str(file), "--sweep", "LR=0.10,1e-3").stdout.strip()
    assert client.find(again).parameters == {"LR": ["0.10", "1e-3"]}
    assert cli.json("release", "many")["id"] == again


def test_python_launches_an_array_and_reads_its_members(client):
    array = client.launch_array(**JOB, command="echo $LR", parameters={"LR": (0.5, 1e-05)})
    assert array.wait(30).succeeded
    assert [(each.parameters, each.logs()) for each in array.members()] == [
        ({"LR": "0.5"}, "0.5\n"),
        ({"LR": "1e-05"}, "1e-05\n"),
    ]
    assert (client.arrays(), client.arrays(finished=True)) == ([], [array])
    for values in ("abc", range(10**12)):
        with pytest.raises(PortalError) as refused:
            client.launch_array(**JOB, command="true", parameters={"LR": values})
        assert refused.value.errors.keys() == {"parameters"}


@pytest.mark.parametrize("sweeps", [["LR"], ["LR=a,"], ["LR=a", "LR=b"]])
def test_a_mistyped_sweep_is_refused_before_anything_is_sent(sweeps, capsys):
    with pytest.raises(SystemExit):
        parse("run", [f"--sweep={each}" for each in sweeps])
    assert "--sweep: " in capsys.readouterr().err

"""The limits that only the running portal can show."""

import pytest

pytestmark = pytest.mark.slow


def test_the_last_500_lines_of_a_log_are_kept(lab):
    job = lab.launch(kind="job", command="\n".join(f"echo {n}" for n in range(501)))
    lab.until(job, "succeeded")
    assert lab.log(job).split() == [str(n) for n in range(1, 501)]


def test_of_long_lines_64_kib_are_kept(lab):
    job = lab.launch(kind="job", env={"A": "x" * 1000}, command="echo $A\n" * 100 + "echo end")
    lab.until(job, "succeeded")
    log = lab.log(job)
    assert 60 * 1024 < len(log) <= 64 * 1024
    assert log.endswith("end\n")

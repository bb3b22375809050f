"""The real node's tier, seen from outside its namespaces."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from portal.sandbox.errors import SandboxError
from tests.node.__main__ import obstacle
from tests.node.node import Node
from tests.support.programs import need
from tests.support.waiting import eventually

TIER = [sys.executable, "-m", "tests.node"]
ROOT = Path(__file__).parents[2]


def processes_in(namespace):
    def namespace_of(process):
        try:
            return (process / "ns/pid").readlink()
        except OSError:
            return None

    return [process for process in Path("/proc").iterdir() if namespace_of(process) == namespace]


def test_no_kubelet_starts_outside_the_namespaces():
    with pytest.raises(SandboxError, match="would change this machine"):
        Node(sandbox=None)


@pytest.mark.parametrize(("required", "status"), [("0", 0), ("1", 1)])
def test_without_its_programs_it_skips_unless_they_are_required(tmp_path, required, status):
    environment = os.environ | {"PATH": str(tmp_path), "REQUIRE_PROGRAMS": required}
    done = subprocess.run(TIER, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == status
    assert ("apt install" if os.geteuid() == 0 else "need root") in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_it(tmp_path, ending):
    need(not obstacle(), obstacle())
    (test := tmp_path / "test_stubborn.py").write_text(
        "import os, subprocess\n"
        "def test_stubborn():\n"
        "    subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "    print('\\n' + os.readlink('/proc/self/ns/pid'), flush=True)\n"
        "    os.wait()\n"
    )
    with subprocess.Popen([*TIER, "-s", test], cwd=ROOT, stdout=subprocess.PIPE, text=True) as tier:
        try:
            found = next((line for line in tier.stdout if line.startswith("pid:")), None)
            namespace = Path(need(found, "This machine allows no user namespaces.").strip())
            assert len(processes_in(namespace)) == 3
        finally:
            tier.send_signal(ending)
    eventually(lambda: not processes_in(namespace))

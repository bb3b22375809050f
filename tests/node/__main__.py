"""Runs the real node's tests: `python -m tests.node [PYTEST ARGUMENTS]`."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from portal.sandbox import download, programs
from tests.node import namespaces
from tests.node.node import CNI_PLUGINS

DEBIAN_PACKAGES = {
    "busybox": "busybox-static",
    "containerd": "containerd",
    "ctr": "containerd",
    "git": "git",
    "ip": "iproute2",
    "runc": "runc",
    "setpriv": "util-linux",
    f"{CNI_PLUGINS}/bridge": "containernetworking-plugins",
}


def obstacle():
    if sys.platform != "linux" or os.geteuid() != 0:
        return "They need root on Linux, to map user ids into a namespace."
    if absent := {name for program, name in DEBIAN_PACKAGES.items() if not shutil.which(program)}:
        return f"On Debian: apt install {' '.join(sorted(absent))}"
    for needed in (Path(__file__).resolve(), Path(sys.prefix), programs.cache_directory()):
        if hidden := next(filter(needed.is_relative_to, namespaces.EMPTIED), None):
            return f"They hide {hidden}, so move {needed} out of it."
    return None


def give_up(hint):
    if os.environ.get("REQUIRE_PROGRAMS") == "1":
        sys.exit(f"The real node's tests cannot run. {hint}")
    print(f"Skipped the real node's tests. {hint}")
    sys.exit(0)


def fetch_programs():
    """Beforehand, because there is no way out of the namespaces."""
    cache = programs.cache_directory()
    specs = [package.spec for package in programs.PACKAGES]
    if not all(download.receipt_of(cache, spec).exists() for spec in specs):
        subprocess.run([sys.executable, "-m", download.__name__, cache, *specs], check=True)


def main():
    if hint := obstacle():
        give_up(hint)
    fetch_programs()
    try:
        namespaces.enter()
    except OSError as error:
        give_up(f"This machine allows no user namespaces: {error.strerror}.")
    pytest = [sys.executable, "-m", "pytest", "-o", "testpaths=tests/node", *sys.argv[1:]]
    # When the first process of a pid namespace ends, the kernel ends every other one.
    init = subprocess.Popen(
        ["setpriv", "--pdeathsig=KILL", sys.executable, "-m", namespaces.__name__, *pytest]
    )
    # The terminal sends Ctrl-C to pytest too, which then has a report to print.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: init.kill())
    sys.exit(namespaces.shell_status(init.wait()))


if __name__ == "__main__":
    main()

"""Runs the real node's tests in a network of their own: `python -m tests.node [ARGUMENTS]`."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from portal.sandbox import download, packages
from portal.sandbox.real_node.requirements import missing_requirement
from tests.node import network, portal_image

#: What the tests need beyond what the node does.
DEBIAN_PACKAGES = {
    "busybox": "busybox-static",
    "docker-registry": "docker-registry",
    "git": "git",
    "ip": "iproute2",
    "nsenter": "util-linux",
}


def obstacle():
    if missing := missing_requirement(Path(tempfile.gettempdir())):
        return missing
    if absent := {name for program, name in DEBIAN_PACKAGES.items() if not shutil.which(program)}:
        return f"On Debian: apt install {' '.join(sorted(absent))}"
    if subprocess.run([*network.ENTER, "true"], capture_output=True).returncode:
        return "They need the right to make a network namespace."
    return None


def spread_over(processes):
    """Return pytest's options for several processes, each with its own network and its own node."""
    if processes == 1:
        return []
    python = shlex.join([*network.ENTER, sys.executable])
    return ["--dist", "loadfile", "--tx", f"{processes}*popen//python={python}"]


def main():
    parser = argparse.ArgumentParser(epilog="Other arguments go to pytest.", allow_abbrev=False)
    parser.add_argument("--processes", type=int, default=1, help="how many nodes to test on")
    options, arguments = parser.parse_known_args()
    if hint := obstacle():
        if os.environ.get("REQUIRE_PROGRAMS") == "1":
            sys.exit(f"The real node's tests cannot run. {hint}")
        print(f"Skipped the real node's tests. {hint}")
        return
    # Done beforehand, because the namespace has no network access.
    download.main([package.spec for package in packages.PACKAGES])
    portal_image.download_wheels()
    # A proxy would be out of reach, and would be asked for the pods' addresses.
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    pytest = [sys.executable, "-m", "pytest", "-o", "testpaths=tests/node"]
    pytest += [*spread_over(options.processes), *arguments]
    os.execvpe(network.ENTER[0], [*network.ENTER, *pytest], environment)


if __name__ == "__main__":
    main()

"""The node's images, made of programs that are installed on this machine."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.node.oci import Link, build

PREFIX = "/usr/local"
PACKAGES = f"{PREFIX}/packages"
PATH = f"PATH={PREFIX}/bin:/usr/bin:/bin"
UNWANTED = {"__pycache__", "dist-packages", "ensurepip", "idlelib", "site-packages", "test"}
KEPT_RECORDS = {"METADATA", "entry_points.txt"}
#: The small image is also the one that holds each pod's namespaces open.
IDLE = ["/bin/sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"]


@cache
def small():
    """BusyBox: a shell, `httpd` and `wget`, and no git."""
    busybox = Path(shutil.which("busybox"))
    return build("small", _busybox() | _libraries([busybox]), {"Env": [PATH], "Cmd": IDLE})


@cache
def full():
    """That, with this machine's /bin/sh, git, Python and JupyterLab."""
    files = _busybox() | {"/bin/sh": Path("/bin/sh")} | _git() | _python()
    for distribution in _with_requirements("jupyterlab"):
        files |= _installed_files(distribution)
    binaries = [
        source
        for path, source in files.items()
        if isinstance(source, Path) and re.search(r"/bin/|/git-core/git|\.so$", path)
    ]
    config = {"Env": [PATH, f"PYTHONPATH={PACKAGES}"], "Cmd": IDLE}
    return build("full", files | _libraries(binaries), config, _compile)


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def _busybox():
    applets = {
        f"/bin/{name}": Link("/bin/busybox") for name in _output("busybox", "--list").split()
    }
    # Scripts name this one by its path.
    env = {"/usr/bin/env": Link("/bin/busybox")}
    return applets | env | {"/bin/busybox": Path(shutil.which("busybox"))}


def _git():
    helpers = Path(_output("git", "--exec-path").strip())
    names = ["git", "git-remote-http", "git-remote-https"]
    return {
        "/usr/bin/git": Link(f"{helpers}/git"),
        # Git warns if it has no templates.
        "/usr/share/git-core/templates/description": "",
        **{f"{helpers}/{name}": helpers / name for name in names},
    }


def _python():
    library = Path(sysconfig.get_path("stdlib"))
    files = {
        f"{PREFIX}/bin/python3": Path(sys.executable).resolve(),
        f"{PREFIX}/bin/python": Link("python3"),
    }
    for folder, folders, names in os.walk(library):
        folders[:] = [f for f in folders if f not in UNWANTED and not f.startswith("config-")]
        for file in (Path(folder, name) for name in names):
            files[f"{PREFIX}/{sys.platlibdir}/{file.relative_to(library.parent)}"] = file
    return files


def _with_requirements(name):
    found, wanted = {}, [Requirement(name)]
    while wanted:
        requirement = wanted.pop()
        for extra in {"", *requirement.extras}:
            if (key := (canonicalize_name(requirement.name), extra)) not in found:
                found[key] = importlib.metadata.distribution(requirement.name)
                needs = map(Requirement, found[key].requires or [])
                wanted += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return [distribution for (_, extra), distribution in found.items() if not extra]


def _installed_files(distribution):
    files = {}
    for entry in distribution.files:
        source = Path(os.path.normpath(entry.locate()))
        # Bytecode and the installer's records differ from one environment to the next.
        is_record = entry.parent.suffix == ".dist-info" and entry.name not in KEPT_RECORDS
        if is_record or entry.suffix in {".pyc", ".map"}:
            continue
        if entry.parts[0] != "..":
            files[f"{PACKAGES}/{entry}"] = source
        elif source.parent.name != "bin":
            files[f"{PREFIX}/{source.relative_to(sys.prefix)}"] = source
    for script in distribution.entry_points.select(group="console_scripts"):
        files[f"{PREFIX}/bin/{script.name}"] = (
            f"#!{PREFIX}/bin/python3\nimport pkgutil, sys\n"
            f"sys.exit(pkgutil.resolve_name('{script.module}:{script.attr}')())\n"
        )
    return files


def _libraries(binaries):
    """The loader at its own path, and the shared libraries where it looks by default."""
    listing = _output("ldd", *binaries)
    loaders = re.findall(r"^\t(/\S+) \(", listing, re.M)
    libraries = re.findall(r"^\t([^/\s]+) => (/\S+) \(", listing, re.M)
    return {path: Path(path) for path in loaders} | {
        f"/usr/lib/{name}": Path(path) for name, path in libraries if "site-packages" not in path
    }


def _compile(root):
    """A container's user cannot save bytecode, and would compile JupyterLab at every start."""
    options = ["-qq", "-j0", "--invalidation-mode=unchecked-hash", "-s", root, "-p", "/"]
    skipped = ["-x", "/(tests|third_party)/"]
    # Some packages ship files that are not meant to compile, so the status says nothing.
    subprocess.run([sys.executable, "-m", "compileall", *options, *skipped, root])

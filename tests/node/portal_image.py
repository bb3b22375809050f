"""The portal's image, which buildah builds from the Dockerfile with no network.

The Dockerfile's base image is replaced with one that is packed from this machine's files. Its pip
installs from a folder, which `download_wheels` fills beforehand.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

from portal.sandbox.packages import JUPYTERLAB, cache_directory
from portal.sandbox.real_node.images import CONDA, libraries_of
from portal.sandbox.real_node.oci import REGISTRY, Folder, Symlink, build
from tests.deploy.compose import ROOT, instructions
from tests.node.lookalikes import PYTHON, interpreter_files

REPOSITORY = f"{REGISTRY}/gpu-portal"

#: The official slim images have each of these. The Dockerfile and the chart may use no other.
_PROGRAMS = ("env", "find", "grep", "groupadd", "install", "sleep", "useradd")
_WHEELS = "/wheels"
#: buildah's storage is in memory, in a mount namespace that goes with the build however it ends.
_BUILD = """
    mount --no-mtab -t tmpfs tmpfs "$TMPDIR"
    buildah() { command buildah --root="$TMPDIR/storage" --runroot="$TMPDIR/run" "$@"; }
    buildah tag "$(buildah pull --quiet "oci-archive:$STAND_IN")" "$BASE"
    buildah build --pull-never --isolation=chroot --volume="$WHEELS" --tag="$TARGET" .
"""


@dataclass(frozen=True)
class BuiltImage:
    archive: Path
    reference: str


def wheel_folder():
    digest = hashlib.sha256("\n".join(_requirements()).encode()).hexdigest()
    return cache_directory() / f"wheels-{digest[:16]}"


def download_wheels():
    """Fetch what the build installs, with this machine's settings for pip."""
    if (folder := wheel_folder()).exists():
        return
    with tempfile.TemporaryDirectory(dir=cache_directory()) as draft:
        # This is the image's interpreter, so pip picks the wheels that the build will ask for.
        pip = [JUPYTERLAB.prefix / "bin/python", "-m", "pip", "download", "--quiet"]
        options = ["--only-binary=:all:", f"--dest={draft}/wheels"]
        subprocess.run([*pip, *options, *_requirements()], check=True)
        # Another run may have finished first.
        if not folder.exists():
            Path(draft, "wheels").rename(folder)


def build_image(folder, tag):
    """Build the checkout's Dockerfile into an archive in `folder`."""
    image = BuiltImage(folder / "gpu-portal.tar", f"{REPOSITORY}:{tag}")
    (base,) = {line.split()[0] for line in instructions("FROM")}
    assert base.startswith(f"python:{PYTHON}-slim"), f"The stand-in does not imitate {base}."
    (scratch := folder / "buildah").mkdir()
    variables = {
        "TMPDIR": scratch,
        "BASE": base,
        "STAND_IN": _base_image().archive,
        "WHEELS": f"{wheel_folder()}:{_WHEELS}:ro",
        "TARGET": f"docker-archive:{image.archive}:{image.reference}",
    }
    argv = ["unshare", "--mount", "sh", "-ec", _BUILD]
    done = subprocess.run(
        argv, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return image


def _requirements():
    backend = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    return [*(ROOT / "requirements-s3.txt").read_text().splitlines(), *backend]


def _base_image():
    files = interpreter_files()
    for program in (Path(shutil.which(name)) for name in _PROGRAMS):
        files |= {f"/usr/bin/{program.name}": program, **libraries_of(program)}
    files |= {
        "/usr/local/bin/python": Symlink(f"{CONDA}/bin/python"),
        "/etc/pip.conf": f"[global]\nno-index = true\nfind-links = {_WHEELS}\n",
        "/etc/passwd": "root:x:0:0::/root:/bin/sh\n",
        "/etc/group": "root:x:0:\n",
        "/etc/login.defs": "",
        "/home": Folder(),
    }
    return build("python-slim", files, {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]})

"""Small images with the same user, owners, WORKDIR and entry point as images that people use.

The real node's tests have no network. Unless pip finds PyTorch's CPU build on disk, install it
beforehand with `python -m tests.node.lookalikes`, and PyTorch's CPU index in `PIP_EXTRA_INDEX_URL`.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from portal.sandbox.packages import cache_directory
from portal.sandbox.real_node.images import CONDA, PATH, jupyterlab_files, libraries_of
from portal.sandbox.real_node.oci import Folder, build, files_below
from tests.node.images import busybox_files

#: Only the CPU build has this local version, so pip can never take a CUDA build of several GB.
TORCH = "torch==2.13.0+cpu"
#: The version of Python in the image, which need not be the one that runs the tests.
PYTHON = "3.11"
SITE_PACKAGES = f"{CONDA}/lib/python{PYTHON}/site-packages"
#: The node copies a whole image for each container, so these keep only the interpreter.
_NOT_FOR_PYTHON = re.compile(
    rf"{SITE_PACKAGES}/.*|{CONDA}/(?!bin/python|lib/python|lib/lib(z|ffi|bz2|lzma|crypto|ssl|uuid"
    r"|expat|sqlite3|gcc_s|stdc\+\+|icu\w+)\.so).*|/bin/bash"
)

_APP = """\
import pathlib
print(pathlib.Path.cwd(), pathlib.Path("settings.txt").read_text())
"""
#: pip's own script names this machine's interpreter.
_TORCHRUN = f"""\
#!{CONDA}/bin/python
from torch.distributed.run import main
main()
"""
_TINI = """\
#!/bin/sh
while [ "$1" != -- ]; do shift; done
shift
echo "tini started $1"
exec "$@"
"""
_START = """\
#!/bin/sh
[ -w /home/jovyan ] || echo 'WARNING: no write access to /home/jovyan.'
for hook in /usr/local/bin/before-notebook.d/*.sh; do . "$hook"; done
exec "$@"
"""


def interpreter_files():
    """Python with its standard library, the C library and `sh`."""
    return {p: file for p, file in jupyterlab_files().items() if not _NOT_FOR_PYTHON.fullmatch(p)}


def _python_files():
    return busybox_files() | interpreter_files()


def _like_pytorch(name, packages):
    files = _python_files() | packages | {"/workspace": Folder()}
    return build(name, files, {"Env": [PATH], "WorkingDir": "/workspace", "Cmd": ["/bin/sh"]})


@cache
def pytorch_without_torch():
    """`pytorch/pytorch` runs as root, in an empty `/workspace` that belongs to root."""
    return _like_pytorch("pytorch", {})


def pytorch_with_torch():
    folder = install_torch()
    # The C++ library, which the real image has from Ubuntu.
    needed = libraries_of(folder / "torch/lib/libc10.so")
    installed = (files_below(folder, SITE_PACKAGES) | needed).items()
    unused = re.compile(rf"{SITE_PACKAGES}/torch/(include|test)/.*")
    files = {path: file for path, file in installed if not unused.fullmatch(path)}
    return _like_pytorch("torch", files | {f"{CONDA}/bin/torchrun": _TORCHRUN})


@cache
def app():
    """From a Dockerfile with `WORKDIR /app`, `COPY . .` and `CMD ["python", "app.py"]`."""
    files = _python_files() | {"/app/app.py": _APP, "/app/settings.txt": "found its settings"}
    return build("app", files, {"Env": [PATH], "WorkingDir": "/app", "Cmd": ["python", "app.py"]})


@cache
def docker_stacks(name):
    """Jupyter Docker Stacks: only the user 1000 and the group 100 can write to the home and conda.

    The entry point runs the hooks in `before-notebook.d`, one of which activates conda.
    """
    jovyans = Folder(uid=1000, gid=100, mode=0o2770)
    files = jupyterlab_files() | {
        "/home/jovyan": jovyans,
        SITE_PACKAGES: Folder(uid=1000, gid=100, mode=0o2775),
        "/etc/passwd": "root:x:0:0::/root:/bin/bash\njovyan:x:1000:100::/home/jovyan:/bin/bash\n",
        "/usr/bin/tini": _TINI,
        "/usr/local/bin/start.sh": _START,
        "/usr/local/bin/before-notebook.d/conda.sh": "export CONDA_DEFAULT_ENV=base\n",
    }
    config = {
        "User": "1000",
        "Env": [PATH, "HOME=/home/jovyan"],
        "WorkingDir": "/home/jovyan",
        "Entrypoint": ["tini", "-g", "--", "start.sh"],
        "Cmd": ["start-notebook.py"],
    }
    return build(name, files, config)


@cache
def debian():
    """This machine's own `apt-get`, with the folders that it locks. None if it has none."""
    if not (found := shutil.which("apt-get")):
        return None
    files = busybox_files() | libraries_of(Path(found)) | {found: Path(found)}
    for tables in ("/usr/share/dpkg", "/usr/lib/apt/methods"):
        files |= files_below(Path(tables), tables)
    files |= {
        "/usr/bin/dpkg": "#!/bin/sh\n",
        "/etc/passwd": "root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/:/bin/sh\n",
        "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
        "/etc/apt/apt.conf.d": Folder(),
        "/etc/apt/sources.list": "",
        "/var/cache/apt/archives": Folder(),
        "/var/lib/apt/lists": Folder(),
        "/var/lib/dpkg/status": "",
    }
    return build("debian", files, {"Env": ["PATH=/usr/bin:/bin"]})


def install_torch():
    """Returns a folder in the cache, whose files can be added to `site-packages` as they are."""
    folder = cache_directory() / TORCH.replace("==", "-")
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache_directory()) as draft:
            options = ["--quiet", "--no-compile", "--retries=0", "--only-binary=:all:"]
            options += [f"--python-version={PYTHON}", f"--target={draft}/packages"]
            subprocess.run([sys.executable, "-m", "pip", "install", *options, TORCH], check=True)
            Path(draft, "packages").rename(folder)
    return folder


if __name__ == "__main__":
    install_torch()

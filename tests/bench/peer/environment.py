"""The peer's virtual environment, which shares no package with the portal's."""

import fcntl
import subprocess
import sys
import venv
import zlib
from pathlib import Path

from portal.sandbox.packages import cache_directory

_LOCK_FILE = Path(__file__).with_name("requirements.txt")


def install() -> Path:
    """Return the folder of its programs. It is installed once for each lock file and Python."""
    version = zlib.crc32(_LOCK_FILE.read_bytes() + sys.version.encode())
    prefix = cache_directory() / "programs" / f"jupyterhub-{version:08x}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with _LOCK_FILE.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete := prefix / ".complete").exists():
            print(f"Installing JupyterHub into {prefix}", file=sys.stderr)
            venv.create(prefix, clear=True, symlinks=True)
            _install_packages(prefix / "bin" / "python")
            complete.touch()
    return prefix / "bin"


def _install_packages(python: Path) -> None:
    """As the Makefile does: with uv, or with pip behind a mirror that only pip knows of."""
    target, wanted = ["--python", python], ["--quiet", "--requirement", _LOCK_FILE]
    uv = [sys.executable, "-m", "uv", "pip", "install", "--system-certs", *target, *wanted]
    if subprocess.run(uv, check=False).returncode:
        subprocess.run([sys.executable, "-m", "pip", *target, "install", *wanted], check=True)

"""The fixtures of each release, which are in a folder named for its version."""

import json
import subprocess
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
RELEASES = sorted(folder.name for folder in HERE.glob("[0-9]*"))
#: The commit of 0.1.0.
FIRST_RELEASE = "f6d86b1"


def unpack_first_release(folder):
    """Put its source into this new folder, and return that. A shallow clone raises LookupError."""
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise LookupError(f"It needs the commit {FIRST_RELEASE}. Run `git fetch --unshallow`.")
    folder.mkdir()
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive.stdout, check=True)
    return folder


def read(release, name):
    return json.loads((HERE / release / name).read_text())


def as_lines(value, depth):
    """JSON with one line for each entry down to `depth`, so that it is short and diffs well."""
    if not (depth and value and isinstance(value, dict)):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    lines = (f"{json.dumps(key)}:{as_lines(each, depth - 1)}" for key, each in value.items())
    return "{\n" + ",\n".join(lines) + "\n}"

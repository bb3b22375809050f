"""Git repositories to check out."""

import subprocess
import tempfile
from pathlib import Path


def make_repository(folder, *versions):
    """A bare one that a plain file server can serve, with a commit for each map of files.

    Commit N is also tag `vN`, branch `branch/N` and `refs/pull/N/head`. Returns the hashes.
    """
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", folder], check=True)
    commits = []
    with tempfile.TemporaryDirectory() as tree:

        def git(*words):
            who = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
            argv = ["git", f"--git-dir={folder}", f"--work-tree={tree}", *who, *words]
            return subprocess.check_output(argv, text=True, cwd=tree).strip()

        for number, files in enumerate(versions):
            for name, text in files.items():
                Path(tree, name).write_text(f"{text}\n")
            git("add", ".")
            git("commit", "-qm", f"Version {number}")
            for ref in (f"tags/v{number}", f"heads/branch/{number}", f"pull/{number}/head"):
                git("update-ref", f"refs/{ref}", "HEAD")
            commits.append(git("rev-parse", "HEAD"))
        git("update-server-info")
    return commits

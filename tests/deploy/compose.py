"""docker-compose.yml as Compose itself reads it. None of this needs a Docker engine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.programs import need

ROOT = Path(__file__).resolve().parents[2]
#: With this environment's `gpu-portal`, `python` and `celery` first, as the image has its own.
PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])

_PLUGINS = "/usr/libexec/docker/cli-plugins"


class Project:
    """A folder with the Compose file and the `.env` that the manual has an operator make."""

    def __init__(self, folder):
        self._program = need(
            shutil.which("docker-compose", path=os.pathsep.join([PATH, _PLUGINS])),
            "Install Docker Compose, version 2.24 or later.",
        )
        self.folder = folder
        self.dotenv = folder / ".env"
        shutil.copy(ROOT / "docker-compose.yml", folder)
        shutil.copy(ROOT / ".env.example", self.dotenv)
        self._append(subprocess.check_output([sys.executable, "-m", "portal", "keys"], text=True))

    def set(self, **settings):
        self._append("".join(f"{name}={value}\n" for name, value in settings.items()))

    def unset(self, name):
        lines = self.dotenv.read_text().splitlines(keepends=True)
        self.dotenv.write_text("".join(line for line in lines if not line.startswith(f"{name}=")))

    def config(self, *services):
        return subprocess.run(
            [self._program, "config", "--format=json", *services],
            cwd=self.folder,
            env={"HOME": str(self.folder)},
            capture_output=True,
            text=True,
        )

    def services(self, *names):
        """What `docker compose up NAMES` would start."""
        rendered = self.config(*names)
        assert rendered.returncode == 0, rendered.stderr
        # The output is itself a Compose file, so it still has its dollars doubled.
        return json.loads(rendered.stdout.replace("$$", "$"))["services"]

    def _append(self, text):
        with self.dotenv.open("a") as file:
            file.write(text)


def instructions(keyword):
    """The arguments of each of the Dockerfile's instructions of one kind."""
    lines = (line.partition(" ") for line in (ROOT / "Dockerfile").read_text().splitlines())
    return [arguments for word, _, arguments in lines if word == keyword]

"""Calling a function of `rows.py` in a process that has the running portal's settings."""

import json
import os
import subprocess
import sys
from typing import Any

import django

from tests.bench.portal import Portal


def inside(portal: Portal, function: str, *arguments: object) -> Any:
    command = [sys.executable, "-m", __name__, function, json.dumps(arguments)]
    environment = os.environ | portal.environment
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    django.setup()
    from tests.bench import rows

    print(json.dumps(getattr(rows, sys.argv[1])(*json.loads(sys.argv[2]))))

"""The tenants' command line, from starting its process until that has exited."""

import os
import subprocess
import sys
from statistics import median

from tests.bench.portal import PROJECT, Portal
from tests.bench.report import Figure
from tests.bench.timing import timed

WARM_UP, ROUNDS = 2, 15
TARGET_MS = 300


def measure(portal: Portal) -> list[Figure]:
    signed_in = {"GPU_PORTAL_URL": portal.url, "GPU_PORTAL_TOKEN": portal.users["tenant"]["token"]}

    def times(*arguments: str) -> list[float]:
        command, environment = [sys.executable, *arguments], os.environ | signed_in
        samples: list[float] = []
        for _ in range(WARM_UP + ROUNDS):
            with timed(samples):
                subprocess.run(command, env=environment, check=True, capture_output=True)
        return samples[WARM_UP:]

    bare = times("-c", "")
    helping = times("-m", "portal", "run", "--help")
    listing = times("-m", "portal", "list", "--project", PROJECT)
    return [
        Figure.of("Python doing nothing, median", median, bare),
        Figure.of("`gpu-portal run --help`, median", median, helping, target=TARGET_MS),
        Figure.of("`gpu-portal list`, with its request, median", median, listing, target=TARGET_MS),
    ]

import argparse
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from portal.sandbox.stack import Sandbox
from tests.bench import (
    arrays,
    deadlines,
    endpoints,
    first_demo,
    gateway,
    launch,
    onboarding,
    queues,
    release,
    report,
    scale,
    silent,
    startup,
    takeover,
    uploads,
    visibility,
)
from tests.bench.growth import namespaces, workloads
from tests.bench.peer import environment as peer_environment
from tests.bench.portal import SCRAPE_SECONDS, Portal
from tests.bench.week.tables import tables

#: A measure is a function from the portal to its figures.
MEASURES = {
    "launch": launch.one,
    "burst": launch.burst,
    "release": release.measure,
    "queue": queues.measure,
    "arrays": arrays.measure,
    "visibility": visibility.measure,
    "startup": startup.measure,
    "deadlines": deadlines.measure,
    "gateway": gateway.measure,
    "onboarding": onboarding.measure,
    "takeover": takeover.measure,
    "silent": silent.measure,
    "scale": scale.measure,
}
WITH_A_PEER = {"launch", "burst"}
#: Each of these starts a sandbox of its own. The last two run on the real node.
IN_THEIR_OWN_SANDBOX = {
    "namespaces": namespaces.measure,
    "fleet": workloads.measure,
    "upload": uploads.measure,
    "endpoints": endpoints.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.bench", description="Time the portal.")
    names = ["first-demo", *MEASURES, *IN_THEIR_OWN_SANDBOX, "week"]
    parser.add_argument("--only", choices=names, action="append", help="take just this measure")
    parser.add_argument("--peer", action="store_true", help="compare launches with JupyterHub's")
    arguments = parser.parse_args()
    chosen = arguments.only or names
    if arguments.peer:
        if not WITH_A_PEER.intersection(chosen):
            parser.error(f"--peer only takes part in {' and '.join(sorted(WITH_A_PEER))}")
        # If this fails, it should do so before anything has been measured.
        peer_environment.install()
    if "first-demo" in chosen:
        print("Running make demo in a fresh checkout", file=sys.stderr)
        print(report.table(first_demo.measure()), end="\n\n", flush=True)
    if timed := [name for name in chosen if name in MEASURES]:
        for figures in measure(timed, with_peer=arguments.peer):
            print(report.table(figures), end="\n\n", flush=True)
    for name in (name for name in chosen if name in IN_THEIR_OWN_SANDBOX):
        print(f"Measuring {name}", file=sys.stderr)
        if figures := IN_THEIR_OWN_SANDBOX[name]():
            print(report.table(figures), end="\n\n", flush=True)
    if "week" in chosen:
        print("Simulating a week", file=sys.stderr)
        print(*tables(), sep="\n\n")


def measure(chosen: list[str], with_peer: bool = False) -> Iterator[list[report.Figure]]:
    # Rate limits are still counted, but set so high that one caller can send every request.
    os.environ.update(RATE_LIMIT_READS=str(10**8), RATE_LIMIT_WRITES=str(10**8))
    os.environ["METRICS_TOKEN"] = secrets.token_urlsafe(32)
    print("Starting a sandbox", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory(prefix="gpu-portal-bench-") as directory,
        Sandbox(Path(directory), scrape_seconds=SCRAPE_SECONDS) as sandbox,
        Portal.started_in(sandbox) as portal,
    ):
        for name in chosen:
            print(f"Measuring {name}", file=sys.stderr)
            options = {"with_peer": with_peer} if name in WITH_A_PEER else {}
            yield MEASURES[name](portal, **options)


if __name__ == "__main__":
    main()

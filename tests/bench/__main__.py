import argparse
import sys
import tempfile
from pathlib import Path

from portal.sandbox.stack import Sandbox
from tests.bench import gateway, launch, onboarding, report, startup, visibility
from tests.bench.portal import Portal

#: A measure is a function from the portal to its figures.
MEASURES = {
    "launch": launch.measure,
    "visibility": visibility.measure,
    "startup": startup.measure,
    "gateway": gateway.measure,
    "onboarding": onboarding.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.bench", description="Time the portal.")
    parser.add_argument("--only", choices=MEASURES, action="append", help="take just this measure")
    chosen = parser.parse_args().only or MEASURES

    figures = []
    print("Starting a sandbox", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory(prefix="gpu-portal-bench-") as directory,
        Sandbox(Path(directory)) as sandbox,
        Portal.started_in(sandbox) as portal,
    ):
        for name in chosen:
            print(f"Measuring {name}", file=sys.stderr)
            figures += MEASURES[name](portal)
    print(report.table(figures))


if __name__ == "__main__":
    main()

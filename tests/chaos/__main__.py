import argparse
import pickle
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import report
from tests.chaos.checks import check
from tests.chaos.history import History
from tests.chaos.sabotage import SABOTAGE
from tests.chaos.stage import stage_in
from tests.chaos.trial import Trial


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m tests.chaos", description="Use the portal under faults, and check its promises."
    )
    add = parser.add_argument
    add("--seed", type=int, action="append", help="can be repeated (default: 1 to 5)")
    add("--operations", type=int, default=4000, help="for each seed (default: 4000)")
    add("--clients", type=int, default=6, help="at work at once (default: 6)")
    add("--sabotage", choices=SABOTAGE, action="append", default=[], help="break a rule on purpose")
    add("--keep", action="store_true", help="keep the logs and histories even if all is well")
    add("--recheck", type=Path, metavar="FILE", help="only check a history that was kept")
    options = parser.parse_args()
    if options.recheck:
        return int(_report(pickle.loads(options.recheck.read_bytes())) > 0)
    if options.operations < 0 or options.clients < 1:
        parser.error("It takes at least one client, and no fewer than 0 operations.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory, passed = Path(tempfile.mkdtemp(prefix="gpu-portal-chaos-")), False
    try:
        passed = run(directory, options)
    finally:
        if passed and not options.keep:
            shutil.rmtree(directory)
        else:
            print(f"Logs and histories are in {directory}")
    return 0 if passed else 1


def run(directory: Path, options: argparse.Namespace) -> bool:
    sabotage = [tamper for name, (tamper, _) in SABOTAGE.items() if name in options.sabotage]
    summary, failures, began = report.Summary(), 0, time.monotonic()
    print(f"Starting a sandbox in {directory}", flush=True)
    with stage_in(directory) as stage:
        for number, seed in enumerate(options.seed or range(1, 6), 1):
            started = time.monotonic()
            trial = Trial(stage, f"trial-{number}")
            history = trial.run(seed, options.operations, options.clients, sabotage)
            (directory / f"trial-{number}.pickle").write_bytes(pickle.dumps(history))
            operations, took = history.operations.total(), time.monotonic() - started
            print(f"Seed {seed}: {operations} operations in {took:.0f} s")
            failures += _report(history)
            summary.add(history)
    took = time.monotonic() - began
    print(f"{summary}\n\n{summary.operations} operations in {took:.0f} s, with {failures} failures")
    return not failures


def _report(history: History) -> int:
    """Print what is wrong with the history, and return how many things that is."""
    found = list(map(str, check(history)))
    found += report.omissions(history) if history.operations else []
    print("".join(f"  {line}\n" for line in found or ["Every check passed"]), end="", flush=True)
    return len(found)


if __name__ == "__main__":
    sys.exit(main())

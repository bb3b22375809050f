import argparse
import pickle
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from tests.chaos import report
from tests.chaos.checks import check
from tests.chaos.faults.upgrade import run_upgrade
from tests.chaos.history import History
from tests.chaos.sabotage import SABOTAGE
from tests.chaos.stage import stage_in
from tests.chaos.trial import Trial

#: The most operations around an upgrade. More would only test each version by itself.
_UPGRADE_OPERATIONS = 1000


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m tests.chaos", description="Use the portal under faults, and check its promises."
    )
    add = parser.add_argument
    add("--seed", type=int, action="append", help="can be repeated (default: 1 to 5)")
    add("--operations", type=int, default=4000, help="for each seed (default: 4000)")
    add("--clients", type=int, default=6, help="at work at once (default: 6)")
    add("--sabotage", choices=SABOTAGE, action="append", default=[], help="break a rule on purpose")
    add(
        "--upgrade",
        action="store_true",
        help="upgrade from 0.1.0 under load (default: if no --seed)",
    )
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
    summary, failures = report.Summary(), 0
    began = started = time.monotonic()
    print(f"Starting a sandbox in {directory}", flush=True)
    with closing(_trials(directory, options)) as trials:
        for name, title, history in trials:
            (directory / f"{name}.pickle").write_bytes(pickle.dumps(history))
            operations, took = history.operations.total(), time.monotonic() - started
            print(f"{title}: {operations} operations in {took:.0f} s")
            failures += _report(history)
            summary.add(history)
            started = time.monotonic()
    took = time.monotonic() - began
    print(f"{summary}\n\n{summary.operations} operations in {took:.0f} s, with {failures} failures")
    return not failures


def _trials(
    directory: Path, options: argparse.Namespace
) -> Generator[tuple[str, str, History], None, None]:
    """Yield each trial's name, title and history. With no choice made, that is all of them."""
    sabotage = [tamper for name, (tamper, _) in SABOTAGE.items() if name in options.sabotage]
    if options.seed or not options.upgrade:
        with stage_in(directory / "sandbox") as stage:
            for number, seed in enumerate(options.seed or range(1, 6), 1):
                trial = Trial(stage, f"trial-{number}")
                history = trial.run(seed, options.operations, options.clients, sabotage)
                yield trial.name, f"Seed {seed}", history
    if options.operations and (options.upgrade or not options.seed):
        seed, operations = min(options.seed or [1]), min(options.operations, _UPGRADE_OPERATIONS)
        history = run_upgrade(directory / "upgrade", seed, operations, options.clients)
        yield "upgrade", "Upgrade from 0.1.0", history


def _report(history: History) -> int:
    """Print what is wrong with the history, and return how many things that is."""
    found = list(map(str, check(history)))
    found += report.omissions(history) if history.operations else []
    print("".join(f"  {line}\n" for line in found or ["Every check passed"]), end="", flush=True)
    return len(found)


if __name__ == "__main__":
    sys.exit(main())

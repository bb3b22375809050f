"""Installs conda-forge packages into the cache: `python -m portal.sandbox.download CACHE SPEC...`.

It is a process of its own so that a download can be abandoned at any moment.
"""

import asyncio
import fcntl
import shutil
import sys
from pathlib import Path


def prefix_of(cache: Path, spec: str) -> Path:
    return cache / "programs" / spec.replace("=", "-")


def receipt_of(cache: Path, spec: str) -> Path:
    """Written last: a prefix without it is what an interrupted download left."""
    return prefix_of(cache, spec) / ".complete"


async def install(cache: Path, specs: list[str]) -> None:
    import rattler  # Only a download pays for loading it.

    gateway = rattler.Gateway(cache_dir=cache / "index")
    for number, spec in enumerate(specs, start=1):
        print(f"Fetching {spec} from conda-forge ({number} of {len(specs)})", file=sys.stderr)
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=gateway,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        prefix = prefix_of(cache, spec)
        shutil.rmtree(prefix, ignore_errors=True)
        await rattler.install(
            records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty()
        )
        receipt_of(cache, spec).touch()


def main(cache: Path, specs: list[str]) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another sandbox to finish its download", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if missing := [spec for spec in specs if not receipt_of(cache, spec).exists()]:
            asyncio.run(install(cache, missing))


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2:])
    except Exception as error:  # rattler's errors share no base class.
        sys.exit(f"{type(error).__name__}: {error}")

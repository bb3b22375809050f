"""A cached dump of a newly migrated database. Loading it is far quicker than migrating."""

import fcntl
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from portal.sandbox.packages import cache_directory
from portal.sandbox.processes.launcher import IMPORT_ROOT
from portal.sandbox.services.postgres import Postgres

#: The files and the libraries that decide what `migrate` makes of an empty database.
SOURCES = ("gpu/migrations/*.py", "portal/settings.py")
LIBRARIES = ("django", "django-allauth")
KEEP_SECONDS = 7 * 24 * 3600


def load_or_migrate(postgres: Postgres, database: str, migrate: Callable[[], None]) -> None:
    """Fill an empty database from the cache, or else call `migrate` and cache the result."""
    folder = cache_directory() / "databases"
    folder.mkdir(parents=True, exist_ok=True)
    dump = folder / f"{fingerprint(postgres.version())}.dump"
    with dump.with_suffix(".lock").open("w") as lock:
        # A second process waits for the first one's dump.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not dump.exists():
            migrate()
            # Someone may have saved a migration in the meantime.
            if dump.stem == fingerprint(postgres.version()):
                postgres.dump(database, draft := dump.with_suffix(".draft"))
                draft.rename(dump)
            _delete_unused(folder)
            return
        dump.touch()
    postgres.restore(database, dump)
    # A migration draws this id, and two portals on one cluster must not share it.
    with postgres.connect(database) as connection:
        connection.execute("UPDATE gpu_installation SET id = gen_random_uuid()")


def fingerprint(postgres_version: int, root: Path = IMPORT_ROOT) -> str:
    files = sorted(file for pattern in SOURCES for file in root.glob(pattern))
    contents = [(file.name, file.read_bytes()) for file in files]
    inputs = (postgres_version, [version(name) for name in LIBRARIES], contents)
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]


def _delete_unused(folder: Path) -> None:
    for file in folder.iterdir():
        with suppress(FileNotFoundError):
            if file.stat().st_mtime < time.time() - KEEP_SECONDS:
                file.unlink()

"""PostgreSQL advisory locks. They block no row, and end with the process that holds them."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import Error, OperationalError, connection, transaction
from psycopg.errors import LockNotAvailable


@contextmanager
def exclusive(name: str, *, wait: float = 0) -> Iterator[bool]:
    """Yields whether the lock was had within `wait` seconds."""
    key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
    held = _acquire(key, wait)
    try:
        yield held
    finally:
        if held:
            # If the connection has gone, so has the lock.
            with suppress(Error), connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [key])


def _acquire(key: int, wait: float) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_lock(%s)", [key])
        if (held := bool(cursor.fetchone()[0])) or not wait:
            return held
        try:
            with transaction.atomic():
                cursor.execute("SELECT set_config('lock_timeout', %s, true)", [f"{wait}s"])
                cursor.execute("SELECT pg_advisory_lock(%s)", [key])
        except OperationalError as error:
            if isinstance(error.__cause__, LockNotAvailable):
                return False
            raise
    return True

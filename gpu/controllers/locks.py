"""PostgreSQL advisory locks. They lock no rows, and are released when their holder disconnects."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import Error, OperationalError, connection, transaction
from psycopg.errors import LockNotAvailable

#: Seconds of inactivity after which PostgreSQL ends a leader's session, which releases its lock.
LEADER_TIMEOUT = 8

#: Also shortens the TCP keepalives. With the defaults, PostgreSQL would keep the locks of a machine
#: that has vanished for over two hours.
_TRY_LOCK = """
    SELECT pg_try_advisory_lock(%s),
        set_config('tcp_keepalives_idle', '10', false),
        set_config('tcp_keepalives_interval', '5', false),
        set_config('tcp_keepalives_count', '3', false)
"""
_IS_HELD = """
    SELECT EXISTS (
        SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database
        WHERE locktype = 'advisory' AND granted AND datname = current_database()
            AND (classid::bigint << 32 | objid::bigint) = %s
    )
"""
#: These cover a client that stalls between statements, in a transaction, or while reading a result.
_TIMEOUTS = ("idle_session_timeout", "idle_in_transaction_session_timeout", "tcp_user_timeout")
#: A leader commits without waiting for the disk. If a crash loses its last writes, it reads the
#: same facts from the cluster again. A worker that acts on such a write commits first, which
#: flushes every earlier commit.
_LEADER_SETTINGS = dict.fromkeys(_TIMEOUTS, f"{LEADER_TIMEOUT}s") | {"synchronous_commit": "off"}


def key_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


def is_held(name: str) -> bool:
    """Return True if any session holds the named lock."""
    with connection.cursor() as cursor:
        cursor.execute(_IS_HELD, [key_of(name)])
        return bool(cursor.fetchone()[0])


@contextmanager
def exclusive(name: str, *, wait: float = 0) -> Iterator[bool]:
    """Take the named lock for the block. Yield True if it was acquired within `wait` seconds."""
    key = key_of(name)
    held = _acquire(key, wait)
    try:
        yield held
    finally:
        if held:
            # If the connection has gone, so has the lock.
            with suppress(Error), connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [key])


@contextmanager
def leadership(name: str) -> Iterator[bool]:
    """Like `exclusive`, for a holder that uses the database every second or so.

    A holder that is frozen or cut off loses the lock after `LEADER_TIMEOUT` seconds. From then on
    all its queries fail, even if Django has opened a new connection for it.
    """
    with exclusive(name) as held:
        if not held:
            yield False
            return
        session = connection.connection

        def fence(execute: Callable[..., Any], *arguments: Any) -> Any:
            if connection.connection is not session:
                raise OperationalError(f"The session that held “{name}” has ended.")
            return execute(*arguments)

        try:
            _execute(
                "; ".join(f"SET {name} = '{value}'" for name, value in _LEADER_SETTINGS.items())
            )
            with connection.execute_wrapper(fence):
                yield True
        finally:
            # The connection returns to a pool, where being idle must not end it.
            with suppress(Error):
                _execute("; ".join(f"RESET {name}" for name in _LEADER_SETTINGS))


def _execute(statements: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statements)


def _acquire(key: int, wait: float) -> bool:
    with connection.cursor() as cursor:
        cursor.execute(_TRY_LOCK, [key])
        if (held := bool(cursor.fetchone()[0])) or not wait:
            return held
        try:
            with transaction.atomic():
                cursor.execute("SELECT set_config('lock_timeout', %s, true)", [f"{wait}s"])
                # PostgreSQL can grant a lock and still report the time-out. A session's lock would
                # then stay with the pooled connection, but the transaction's goes at the rollback.
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [key])
                cursor.execute("SELECT pg_advisory_lock(%s)", [key])
        except OperationalError as error:
            if isinstance(error.__cause__, LockNotAvailable):
                return False
            raise
    return True

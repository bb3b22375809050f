"""Advisory locks, between real sessions."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from django.db import OperationalError, connection

from gpu.controllers.locks import exclusive, is_held, key_of, leadership
from gpu.models import Installation
from tests.support.processes import frozen
from tests.support.waiting import eventually

NAME = "a test"
WAITER = (
    "SELECT pid FROM pg_locks WHERE NOT granted AND (classid::bigint << 32 | objid::bigint) = %s"
)


@pytest.fixture(autouse=True)
def outside_a_transaction(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        yield


@pytest.fixture
def holder():
    with psycopg.connect(**connection.get_connection_params(), autocommit=True) as session:
        session.execute("SELECT pg_advisory_lock(%s)", [key_of(NAME)])
        yield session


def once_someone_waits(holder, act):
    (pid,) = eventually(lambda: holder.execute(WAITER, [key_of(NAME)]).fetchone())
    act(pid)


def unlock(holder):
    holder.execute("SELECT pg_advisory_unlock_all()")


def test_a_wait_gives_up_on_a_lock_that_stays_held(holder):
    with exclusive(NAME, wait=0.05) as held:
        assert not held


def test_a_lock_that_was_waited_for_is_held_until_the_end_of_the_block(holder):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(once_someone_waits, holder, lambda _: unlock(holder))
        with exclusive(NAME, wait=60) as held:
            assert held
            assert is_held(NAME)

    assert not is_held(NAME)


def test_a_lock_that_is_granted_as_the_wait_times_out_is_not_left_held(holder):
    def unlock_at_the_time_out(pid):
        with frozen(pid):
            time.sleep(2)
            unlock(holder)

    with ThreadPoolExecutor(1) as pool:
        unlocking = pool.submit(once_someone_waits, holder, unlock_at_the_time_out)
        with exclusive(NAME, wait=2):
            unlocking.result()

    assert not is_held(NAME)


def test_a_leader_cannot_carry_on_over_a_new_connection():
    with leadership(NAME) as leading:
        assert leading
        connection.close()
        with pytest.raises(OperationalError, match="has ended"):
            Installation.label()

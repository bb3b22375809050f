"""The stops that 0.1.0 has planned are still carried out, on time, after an upgrade."""

from datetime import datetime, timedelta

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.utils import timezone

from gpu.controllers.periodic import crashing, stops
from gpu.models import ClusterStatus, Notice, Run, ScheduledStop, Workload
from tests.compatibility import dumps
from tests.compatibility.releases import HERE, read

DUMPED = datetime.fromisoformat(read("0.1.0", "keys.json")["at"])
GRANT, IDLE = DUMPED + timedelta(minutes=50), DUMPED + timedelta(minutes=8)


@pytest.fixture(scope="module")
def upgraded(sandbox, django_db_modify_db_settings, django_db_blocker):
    """The dump has a lease and a crashing workload. Other stops are added as 0.1.0 wrote them."""
    usual = connection.settings_dict["NAME"]
    dumps.load(sandbox, "pending-stops", HERE / "0.1.0" / "database.sql")
    connection.close()
    connection.settings_dict["NAME"] = "pending-stops"
    try:
        with django_db_blocker.unblock():
            with connection.cursor() as cursor:
                cursor.execute(
                    "UPDATE gpu_run SET evict_at = %s, reclaim_at = %s "
                    "WHERE lease IS NOT NULL OR ended_at IS NOT NULL",
                    [GRANT, IDLE],
                )
                # The dump was taken while that workload was being released.
                cursor.execute(
                    "UPDATE gpu_workload SET state = 'running', reason = 'ready', ending = NULL "
                    "WHERE run_id IN (SELECT id FROM gpu_run WHERE lease > 0)"
                )
                cursor.execute(
                    "SELECT workload_id, expires_at, lease_due_at FROM gpu_run WHERE lease > 0"
                )
                (leased,) = cursor.fetchall()
                cursor.execute(
                    "UPDATE gpu_run SET log_tail = %s WHERE id = "
                    "(SELECT id FROM gpu_run WHERE ended_at IS NOT NULL LIMIT 1)",
                    ["The log is no longer kept.\n"],
                )
            call_command("migrate", verbosity=0)
            yield leased
    finally:
        connection.close()
        connection.settings_dict["NAME"] = usual


@pytest.fixture
def resync_at(upgraded, monkeypatch):
    def at(moment):
        monkeypatch.setattr(timezone, "now", lambda: moment)
        ClusterStatus.objects.update(observed_at=moment)
        for workload in crashing.troubled_workloads():
            crashing.plan_stop(workload)
        for due in stops.stops_due(moment):
            stops.process_due_stop(due)

    with transaction.atomic():
        yield at
        transaction.set_rollback(True)


def warnings(workload):
    notices = Notice.objects.filter(topic="stopping", path=workload.get_absolute_url())
    return list(notices.filter(raised_at__gt=DUMPED).values_list("title", flat=True))


@pytest.mark.slow
def test_each_pending_stop_keeps_its_time_and_an_ended_run_has_none(upgraded):
    pk, expires_at, _ = upgraded
    assert [
        (s.reason, s.at, s.is_announced) for s in Workload.objects.get(pk=pk).pending_stops
    ] == [
        ("idle", IDLE, True),
        ("grant_ended", GRANT, True),
        ("lease_ended", expires_at, False),
    ]
    assert ScheduledStop.objects.count() == 3


@pytest.mark.slow
def test_a_lease_is_warned_of_and_ends_when_it_would_have(upgraded, resync_at):
    pk, expires_at, warning_at = upgraded
    leased = Workload.objects.get(pk=pk)
    resync_at(warning_at)
    assert warnings(leased) == [f"{leased} will be stopped in 1 hour"]
    resync_at(expires_at)
    assert Workload.objects.get(pk=pk).ending["reason"] == "lease_ended"


@pytest.mark.slow
def test_a_workload_that_was_crashing_is_warned_before_it_is_stopped(resync_at):
    (crasher,) = crashing.troubled_workloads()
    resync_at(DUMPED + timedelta(hours=1))
    assert warnings(crasher) == [f"{crasher} will be stopped in 5 minutes"]
    assert Workload.objects.get(pk=crasher.pk).is_active
    resync_at(DUMPED + timedelta(hours=1, minutes=5))
    assert Workload.objects.get(pk=crasher.pk).ending["state"] == "stopped"
    message = Workload.objects.get(pk=crasher.pk).ending["message"]
    assert message.startswith("The image could not be downloaded. It was stopped after")


@pytest.mark.slow
def test_a_log_that_had_been_deleted_is_known_to_be(upgraded):
    assert Run.objects.get(log_deleted=True).log_tail == "The log is no longer kept.\n"

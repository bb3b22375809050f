"""Several of each process, on a running portal."""

import json
from contextlib import nullcontext

import pytest

from tests.support.processes import frozen
from tests.support.servers.watchers import Watchers
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

_NOTE_WRITERS = """
    CREATE TABLE writers (name text);
    CREATE FUNCTION note_writer() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO writers VALUES (current_setting('application_name'));
        RETURN NULL;
    END $$;
"""
_TRIGGER = (
    "CREATE TRIGGER noted AFTER INSERT OR UPDATE OR DELETE ON {} EXECUTE FUNCTION note_writer()"
)
_TABLES = r"SELECT tablename FROM pg_tables WHERE tablename LIKE 'gpu\_%'"


def test_one_watcher_writes_and_another_takes_over_however_it_is_lost(apart, own_lab):
    faults = {
        "frozen": lambda watcher: frozen(watcher.process.pid),
        "cut-off": lambda watcher: watcher.link.cut(),
        "killed": lambda watcher: nullcontext(watcher.kill()),
    }
    with Watchers(apart) as watchers:
        sql = watchers.database.execute

        def writers():
            """Since the last call."""
            names = {name for (name,) in sql("DELETE FROM writers RETURNING name")}
            return {name for name in names if name.startswith("watcher")}

        sql(_NOTE_WRITERS)
        for (table,) in sql(_TABLES).fetchall():
            sql(_TRIGGER.format(table))
        both = {watchers.add(), watchers.add()}
        own_lab.run("first")
        (leader,) = watchers.leaders()
        assert writers() == {leader.name}

        for name, fault in faults.items():
            old, (standby,) = leader, both - {leader}
            complaints = old.log.read_text().count("Lost the database")
            with fault(old):
                # The old leader's watches hear of this too, and it would write what they say.
                workload = own_lab.launch(name)
                leader = watchers.await_successor(old)
                writers()
            if name != "killed":
                eventually(
                    lambda o=old, n=complaints: o.log.read_text().count("Lost the database") > n
                )
            own_lab.until(workload, "running")
            own_lab.until(own_lab.act(own_lab.run(f"after-{name}"), "release"), "released")
            assert (watchers.leaders(), writers()) == ([standby], {standby.name}), name


def test_a_requests_id_follows_it_into_the_worker(apart, own_lab):
    reply = own_lab.api.post(
        "workloads/", json=own_lab.body("traced"), headers={"X-Request-ID": "r-1"}
    )

    def traced(process):
        lines = (apart.directory / f"logs/{process}.log").read_text().splitlines()
        return [json.loads(line) for line in lines if '"request_id": "r-1"' in line]

    assert reply.headers["X-Request-ID"] == "r-1"
    assert eventually(lambda: traced("worker"))[0]["task"] == "gpu.reconcile"
    assert [(r["event"][-10:], r.get("status")) for r in traced("web")] == [
        ("submitting", None),
        ("request", 201),
    ]

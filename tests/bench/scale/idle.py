"""What the portal costs while all its workloads run and nothing changes."""

import time

import psutil
import psycopg

from tests.bench.portal import COLLECTION_SECONDS, Portal
from tests.bench.report import Figure

TARGET_PERCENT, TARGET_MB, TARGET_ROWS = 5, 300, 800
_PORTAL = ("web", "worker", "beat", "watcher")
#: PostgreSQL's counters lag by up to this many seconds.
_LAG = 11
#: The rows in which PostgreSQL keeps a table's large values count as that table's.
_WRITES = """
SELECT owner.relname, sum(n_tup_ins + n_tup_upd + n_tup_del)::bigint
FROM pg_class AS owner JOIN pg_stat_all_tables ON relid IN (owner.oid, owner.reltoastrelid)
WHERE owner.oid IN (SELECT relid FROM pg_stat_user_tables) GROUP BY 1
"""
#: One row each for the cluster, whatever runs on it.
_SIGNS_OF_LIFE = {"gpu_clusterstatus", "gpu_marker", "gpu_metricsstatus"}


def measure(portal: Portal) -> list[Figure]:
    """Measure the idle portal. This turns off utilisation collection for the rest of the run."""
    figures = []
    if portal.sandbox.is_measured:
        figures += _at_rest(portal, "Idle, with utilisation collected", TARGET_ROWS)
        portal.call("DELETE", "metrics-sources/sandbox/", user="operator")
    figures += _at_rest(portal, "Idle", writes=0)
    status = psutil.Process(portal.sandbox.children["watcher"].pid).memory_info()
    return [*figures, Figure("The watcher's memory", status.rss / 1e6, "MB", target=TARGET_MB)]


def _at_rest(portal: Portal, what: str, writes: int) -> list[Figure]:
    with psycopg.connect(portal.environment["DATABASE_URL"], autocommit=True) as database:
        time.sleep(_LAG)
        rows_before = dict(database.execute(_WRITES))
        seconds_before = {name: _seconds(portal, name) for name in (*_PORTAL, "postgres")}
        time.sleep(COLLECTION_SECONDS)
        percent = {
            name: (_seconds(portal, name) - before) / COLLECTION_SECONDS * 100
            for name, before in seconds_before.items()
        }
        rows = {table: count - rows_before[table] for table, count in database.execute(_WRITES)}
    ours = sum(percent[name] for name in _PORTAL)
    written = sum(count for table, count in rows.items() if table not in _SIGNS_OF_LIFE)
    return [
        Figure(f"{what}: the portal's four processes", ours, "% of a core", target=TARGET_PERCENT),
        Figure(f"{what}: PostgreSQL", percent["postgres"], "% of a core"),
        Figure(f"{what}: rows written but for heartbeats", written, "a minute", target=writes),
    ]


def _seconds(portal: Portal, child: str) -> float:
    """Return the CPU seconds of a process, including its running and exited children."""
    process = psutil.Process(portal.sandbox.children[child].pid)
    family = psutil.process_iter(["pid", "ppid", "cpu_times"])
    own = (each.info for each in family if process.pid in (each.info["pid"], each.info["ppid"]))
    return sum(sum(info["cpu_times"][:4]) for info in own)

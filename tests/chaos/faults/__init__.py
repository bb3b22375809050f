"""The faults. Each is injected and then removed, and returns how often it had an effect."""

from collections.abc import Callable
from functools import partial

from tests.chaos.faults import operators, outages
from tests.chaos.faults.strike import Strike
from tests.chaos.history import UPGRADE
from tests.chaos.stage import WEBS, WORKERS

__all__ = ["BLINDING", "FAULTS", "SLOW", "Strike"]

FAULTS: dict[str, Callable[[Strike], int]] = {
    "kill workers": partial(outages.kill, WORKERS, 4),
    "kill beat": partial(outages.kill, ("beat",), 4),
    "kill web": partial(outages.kill, WEBS, 0),
    "kill watcher": partial(outages.kill, ("watcher",), 4),
    "flush Redis": outages.flush_redis,
    "restart Redis": partial(outages.kill, ("redis",), 4),
    "restart PostgreSQL": partial(outages.kill, ("postgres",), 0),
    "restart API server": partial(outages.kill, ("apiserver",), 0),
    "freeze API server": outages.freeze_api_server,
    "compact etcd": outages.compact_etcd,
    "delay": outages.delay,
    "hang": outages.hang,
    "429": outages.throttle,
    "lose replies": outages.lose_replies,
    "delete Deployments": operators.delete_deployments,
    "delete claims": operators.delete_claims,
    "delete Secrets": operators.delete_secrets,
    "delete a quota": operators.delete_quota,
    "delete a namespace": operators.delete_namespace,
    "drain a node": operators.drain,
}
#: These can keep the watcher from seeing the cluster.
BLINDING = {
    *("kill watcher", "restart PostgreSQL", "restart API server", "freeze API server"),
    *("compact etcd", "hang", "429", UPGRADE),
}
#: These take half a minute however few the operations, so the short form leaves them out.
SLOW = {"freeze API server", "delete a namespace"}

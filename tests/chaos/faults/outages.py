"""Processes that die, stores that lose data, and requests that fail."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import redis

from portal.sandbox.services.controllers import NODE_GRACE_SECONDS
from tests.chaos.faults.strike import PATIENCE, Strike
from tests.chaos.stage import CLUSTER_TIMEOUT
from tests.support.processes import frozen
from tests.support.servers.proxy import Rule

#: The requests with which a worker creates, activates, reads and removes a run.
_STEPS = [
    ("POST", "/(deployments|jobs)$"),
    ("POST", "/(resourceclaimtemplates|secrets)$"),
    ("PATCH", "/(deployments|jobs)/"),
    ("DELETE", "/(deployments|jobs)/"),
    ("DELETE", "/resourceclaimtemplates/"),
    ("PUT", "/resourcequotas/"),
    ("GET", "/namespaces/.*/(pods|resourceclaims)$"),
    ("GET", "/namespaces/.*/(deployments|jobs)"),
    ("GET", "/log$"),
]


def kill(names: tuple[str, ...], longest_down: float, strike: Strike) -> int:
    """SIGKILL one of these, or all."""
    random = strike.random
    chosen = random.sample(names, random.randint(1, len(names)))
    children = [strike.stage.sandbox.children[name] for name in chosen]
    victims = {child: child.pid for child in children if child.running}
    with ExitStack() as down:
        for child in children:
            child.kill()
            if longest_down:
                down.enter_context(child.stopped())
        time.sleep(random.uniform(0, longest_down))
    for child in children:
        child.wait_until_ready(PATIENCE)
    return sum(child.pid != pid for child, pid in victims.items())


def freeze_api_server(strike: Strike) -> int:
    """For long enough that the node controller takes every node for lost."""
    # The round's other fault may kill it.
    with suppress(ProcessLookupError), frozen(strike.stage.sandbox.children["apiserver"].pid):
        time.sleep(NODE_GRACE_SECONDS + 5)
    return 1


def flush_redis(strike: Strike) -> int:
    dropped = 0
    with redis.Redis.from_url(strike.stage.sandbox.redis()) as server:
        for _ in range(20):
            # The round's other fault may have taken it down.
            with suppress(redis.ConnectionError):
                dropped += server.pipeline().dbsize().flushall().execute()[0]
            time.sleep(strike.random.uniform(0, 0.2))
    return dropped


def compact_etcd(strike: Strike) -> int:
    """Compact etcd, then break the portal's watches, so that it has to list again."""
    etcd, revision = strike.stage.etcd, strike.witness.revision
    had = etcd.has(revision - 1)
    etcd.compact(revision)
    strike.stage.proxy.cut()
    return int(had and not etcd.has(revision - 1))


def delay(strike: Strike) -> int:
    """Some requests arrive only after their sender has given up."""
    return _meddle(strike.stage.proxy.hold, strike, patience=1.5 * CLUSTER_TIMEOUT)


def hang(strike: Strike) -> int:
    """Single requests, and then for a while every new one, the watcher's included."""
    bites = _meddle(strike.stage.proxy.hang, strike, forward=False)
    everything = strike.stage.proxy.hang("*", "", times=None)
    time.sleep(strike.random.uniform(0, CLUSTER_TIMEOUT))
    everything.release(forward=False)
    return bites + everything.hits


def throttle(strike: Strike) -> int:
    refuse = partial(strike.stage.proxy.answer, status=429, body="Too many requests")
    everything = refuse("*", "", times=None)
    time.sleep(strike.random.uniform(0, 2))
    everything.release()
    return everything.hits + _meddle(refuse, strike)


def lose_replies(strike: Strike) -> int:
    return _meddle(strike.stage.proxy.lose_reply, strike)


def _meddle(
    add_rule: Callable[..., Rule],
    strike: Strike,
    patience: float = float("inf"),
    forward: bool = True,
) -> int:
    """Intercept a few requests at each step. With `patience`, release each within that time."""
    random = strike.random
    rules = [add_rule(*step, times=random.randint(1, 3)) for step in _STEPS]
    waits = {rule: random.uniform(0.05, 1) * patience for rule in rules}
    due: dict[Rule, float] = {}
    while True:
        now = time.monotonic()
        due = {rule: now + waits[rule] for rule in rules if rule.hits} | due
        for rule in due:
            if due[rule] <= now:
                rule.release(forward)
        if strike.round_over.wait(0.05):
            break
    for rule in rules:
        rule.release(forward)
    return sum(rule.hits for rule in rules)

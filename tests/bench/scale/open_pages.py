"""What 500 open pages cost the database, what they do to other pages, and how soon they hear."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import httpx
import psycopg

from tests.bench.inside import inside
from tests.bench.machines import WHOLE
from tests.bench.portal import PATIENCE, Portal
from tests.bench.report import Figure
from tests.bench.scale.crowd import Crowd
from tests.bench.scale.fleet import slug_of
from tests.bench.scale.pages import TARGET_MS, fetch
from tests.bench.timing import p95

PAGES = 500
#: Seconds. Long enough to include one of the streams' periodic access checks.
_WINDOW = 30
#: PostgreSQL's counters lag by up to this many seconds.
_LAG = 11
_PROBING, _PROBE_PAUSE = 15, 0.05
#: Seconds for the last release to reach the count of free GPUs.
_SETTLING = 3
_HEARD_MS, _LAUNCHES = 2000, 5
_ACTIVITY = """
    SELECT numbackends - 1, xact_commit + xact_rollback
    FROM pg_stat_database WHERE datname = current_database()
"""


def measure(portal: Portal) -> list[Figure]:
    readers = inside(portal, "sign_in_readers", PAGES)
    figures = _at_rest(portal, "No open page")
    figures += _latency(portal, "No open page, nothing changing", readers[0])
    with _launching(portal):
        figures += _latency(portal, "No open page, launches going on", readers[0])
    with Crowd(portal.url, readers) as crowd:
        what, before = f"{PAGES} open pages", crowd.fetches
        figures += _at_rest(portal, what)
        figures.append(
            Figure(f"{what}: fetches at rest", crowd.fetches - before, "pages", target=0)
        )
        figures += _latency(portal, f"{what}, nothing changing", readers[0])
        with _launching(portal):
            before, start = crowd.fetches, time.monotonic()
            figures += _latency(portal, f"{what}, launches going on", readers[0])
            rate = (crowd.fetches - before) / (time.monotonic() - start)
        figures.append(Figure(f"{what}, launches going on: fetches", rate, "a second"))
        launches = [_hear_of_launch(portal, crowd) for _ in range(_LAUNCHES)]
    name = f"{what}: the last page hears of a launch, slowest"
    return [*figures, Figure.of(name, max, launches, _HEARD_MS)]


def measure_pause(portal: Portal) -> list[Figure]:
    """Run this last: a pause notifies everyone, and has every project's quota written again."""
    with Crowd(portal.url, inside(portal, "sign_in_readers", PAGES)) as crowd:
        crowd.summary()
        delays = [_hear_of_pause(portal, crowd, message) for message in ("New drivers.", "")]
    name = f"{PAGES} open pages: the last page hears of a pause or its end, slowest"
    return [Figure.of(name, max, delays, _HEARD_MS)]


def _hear_of_launch(portal: Portal, crowd: Crowd) -> float:
    """Milliseconds from the request to launch until every page has the new count of free GPUs."""

    def await_free(count: int) -> float:
        return crowd.heard_by_all(lambda summary: summary["parts"][f"free {WHOLE}"] == str(count))

    time.sleep(_SETTLING)
    free, start = int(crowd.summary()["parts"][f"free {WHOLE}"]), time.monotonic()
    workload = portal.launch("heard", product=WHOLE)
    heard_at = await_free(free - 1)
    portal.release(workload)
    await_free(free)
    return (heard_at - start) * 1000


def _hear_of_pause(portal: Portal, crowd: Crowd, message: str) -> float:
    """The same from the request to pause the cluster or, with no message, to end its pause."""
    start = time.monotonic()
    portal.call("PATCH", "clusters/sandbox/", {"pause_message": message}, "operator")
    heard_at = crowd.heard_by_all(lambda new: bool(new["outlooks"][WHOLE]["hold"]) == bool(message))
    return (heard_at - start) * 1000


def _at_rest(portal: Portal, what: str) -> list[Figure]:
    """Measure all the portal's processes. Outside a write, each query is a transaction."""
    with psycopg.connect(portal.environment["DATABASE_URL"], autocommit=True) as database:
        time.sleep(_LAG)
        _, before = database.execute(_ACTIVITY).fetchone()
        time.sleep(_WINDOW)
        connections, after = database.execute(_ACTIVITY).fetchone()
    return [
        Figure(f"{what}: database connections", connections, "open"),
        Figure(f"{what}: database transactions", (after - before) / _WINDOW, "a second"),
    ]


def _latency(portal: Portal, what: str, reader: tuple[str, str]) -> list[Figure]:
    slug, cookie = slug_of(0), reader[1]
    workload = portal.listed(project=slug, state="running")[0]["id"]
    urls = [f"/projects/{slug}/", f"/projects/{slug}/workloads/", f"/workloads/{workload}/"]
    samples, end = [], time.monotonic() + _PROBING
    with httpx.Client(base_url=portal.url, timeout=10 * PATIENCE) as client:
        while time.monotonic() < end:
            for url in urls:
                samples.append(fetch(client, {"url": url, "headers": {"Cookie": cookie}}))
                time.sleep(_PROBE_PAUSE)
    return [Figure.of(f"{what}: a tenant's pages, p95", p95, samples, TARGET_MS)]


@contextmanager
def _launching(portal: Portal) -> Iterator[None]:
    """One project takes a GPU and gives it back, which changes every page's count of free ones."""
    enough = Event()

    def churn() -> None:
        while not enough.is_set():
            workload = portal.launch("churn", product=WHOLE)
            enough.wait(2)
            portal.release(workload)
            enough.wait(1)

    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(churn)
        try:
            yield
        finally:
            enough.set()
        done.result()

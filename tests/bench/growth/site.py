"""A portal of its own, with a second cluster on which no controller, scheduler or kubelet runs."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil
import psycopg

from portal.sandbox.stack import Sandbox
from tests.bench.inside import inside
from tests.bench.portal import SCRAPE_SECONDS, Portal

#: In this time, every watch is renewed and every log is polled.
REST_SECONDS = 30
_PATIENCE = 600
_OTHERS = ("web", "worker", "beat", "postgres")


@dataclass(frozen=True)
class Cost:
    """All of the watcher, but for `others_percent`. The percentages are of one core."""

    threads: int
    open_files: int
    megabytes: float
    percent: float
    others_percent: float


class Site:
    def __init__(self, portal: Portal, database: psycopg.Connection) -> None:
        self.portal, self.database = portal, database
        self.watcher = portal.sandbox.children["watcher"]
        self._kubeconfig = str(portal.sandbox.bare_cluster().kubeconfig)

    @classmethod
    @contextmanager
    def started(cls) -> Iterator[Self]:
        with (
            tempfile.TemporaryDirectory(prefix="gpu-portal-bench-") as directory,
            Sandbox(Path(directory), durable=False, scrape_seconds=SCRAPE_SECONDS) as sandbox,
            Portal.started_in(sandbox) as portal,
            psycopg.connect(sandbox.database(), autocommit=True) as database,
        ):
            yield cls(portal, database)

    def fill(self, function: str, *arguments: object) -> None:
        """Call a function of `filling.py`."""
        inside(self.portal, "fill_bare_cluster", function, self._kubeconfig, *arguments)

    def value(self, query: str, *parameters: object) -> Any:
        return self.database.execute(query, parameters).fetchone()[0]

    def await_true(self, query: str, *parameters: object, pause: float = 1) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not self.value(query, *parameters):
            if time.monotonic() > deadline:
                raise TimeoutError(f"This is still false: {query}")
            time.sleep(pause)

    def cost_at_rest(self, seconds: float = REST_SECONDS) -> Cost:
        before = self._cpu_seconds("watcher"), self._cpu_seconds(*_OTHERS)
        time.sleep(seconds)
        watcher = psutil.Process(self.watcher.pid)
        return Cost(
            watcher.num_threads(),
            watcher.num_fds(),
            watcher.memory_info().rss / 1e6,
            (self._cpu_seconds("watcher") - before[0]) / seconds * 100,
            (self._cpu_seconds(*_OTHERS) - before[1]) / seconds * 100,
        )

    def _cpu_seconds(self, *names: str) -> float:
        """Of these processes, and of their running and exited children."""
        pids = {self.portal.sandbox.children[name].pid for name in names}
        processes = (each.info for each in psutil.process_iter(["pid", "ppid", "cpu_times"]))
        return sum(sum(p["cpu_times"][:4]) for p in processes if pids & {p["pid"], p["ppid"]})

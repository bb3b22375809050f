"""Watchers of a test's own, which PostgreSQL can tell apart, and a link that can go silent."""

import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import psycopg

from gpu.controllers.locks import key_of
from tests.support.waiting import eventually

_LEADERS = f"""
    SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND application_name LIKE 'watcher-%'
        AND (classid::bigint << 32 | objid::bigint) <> {key_of("log collector")}
"""


class Link:
    """A TCP relay. While it is cut, connections stay open and nothing passes."""

    def __init__(self, host, port, listen=("127.0.0.1", 0)):
        self._upstream, self._whole, self._sockets = (host, port), threading.Event(), []
        self._server = socket.create_server(listen)
        self.port = self._server.getsockname()[1]
        self._whole.set()
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self):
        self._whole.clear()
        try:
            yield
        finally:
            self._whole.set()

    def close(self):
        for each in [self._server, *self._sockets]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._server.accept()[0], socket.create_connection(self._upstream)
                self._sockets += ends
                for way in (ends, ends[::-1]):
                    threading.Thread(target=self._pass_on, args=way, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError):
            while (data := source.recv(2**16), self._whole.wait())[0]:
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


class Watcher:
    def __init__(self, name, sandbox):
        environment = sandbox.environment()
        url = urlsplit(environment["DATABASE_URL"])
        self.name, self.link = name, Link(url.hostname, url.port)
        self.log = sandbox.directory / f"{name}.log"
        relayed = url.geturl().replace(f":{url.port}/", f":{self.link.port}/")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "portal", "watcher"],
                cwd=sandbox.directory,
                env=environment | {"DATABASE_URL": relayed, "PGAPPNAME": name},
                stderr=log,
            )

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.link.close()


class Watchers:
    """They stand in for the sandbox's own, which has to have one cluster."""

    def __init__(self, sandbox):
        self._sandbox, self._all = sandbox, {}

    def __enter__(self):
        self._cleanup = ExitStack()
        self._cleanup.enter_context(self._sandbox.children["watcher"].stopped())
        connection = psycopg.connect(self._sandbox.database(), autocommit=True)
        self.database = self._cleanup.enter_context(connection)
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def add(self):
        """Start a watcher, and return once it has tried to become the leader."""
        name = f"watcher-{len(self._all) + 1}"
        watcher = self._all[name] = Watcher(name, self._sandbox)
        self._cleanup.callback(watcher.kill)
        sessions = "SELECT FROM pg_stat_activity WHERE application_name = %s"
        eventually(lambda: self.database.execute(sessions, [name]).rowcount > 1, 90)
        return watcher

    def leaders(self):
        return [self._all[name] for (name,) in self.database.execute(_LEADERS)]

    def await_successor(self, old=None):
        """Wait until another watcher has a complete snapshot. `old` must no longer be writing."""
        seen = "SELECT observed_at FROM gpu_clusterstatus"
        before = self.database.execute(seen).fetchone()
        (new,) = eventually(lambda: [each for each in self.leaders() if each is not old])
        eventually(lambda: self.database.execute(seen).fetchone() != before)
        return new

"""PostgreSQL, reachable on loopback with a password."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from portal.sandbox.context import SandboxContext
from portal.sandbox.errors import SandboxError
from portal.sandbox.processes.child import Service, StopOrder
from portal.sandbox.processes.launcher import ProcessSpec
from portal.sandbox.processes.ports import LOOPBACK

NOBODY = 65534
LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
NOT_DURABLE = {"fsync": "off", "full_page_writes": "off"}

# PostgreSQL refuses to run as root, and a plain `nobody` cannot reach a cache or a data folder
# under root's home. Each of these command prefixes changes the user but keeps root's file access.
# Containers often forbid the first. The number is the uid that must own the data.
NON_ROOT_PREFIXES = (
    (["unshare", "--user", f"--map-user={NOBODY}", f"--map-group={NOBODY}"], 0),
    (
        [
            "setpriv",
            f"--reuid={NOBODY}",
            f"--regid={NOBODY}",
            "--clear-groups",
            "--securebits=+no_setuid_fixup",
            "--inh-caps=+dac_override",
            "--ambient-caps=+dac_override",
        ],
        NOBODY,
    ),
)


class Postgres:
    def __init__(self, context: SandboxContext) -> None:
        self._context = context
        self._port = context.ports.reserve()
        self._password = context.directory.secret("postgres-password")
        server = context.programs.path("postgres")
        home = context.directory.folder("postgres")
        run_as = _non_root_prefix(server, home) if os.geteuid() == 0 else []
        data = home / "data"
        if not data.exists():
            _initialise(context, run_as, data)
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self._port,
            "unix_socket_directories": "",
            "max_connections": 200,
            **({} if context.durable else NOT_DURABLE),
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        context.supervisor.start(
            Service(
                "postgres",
                [*run_as, server, "-D", data, *options],
                stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
                grace=10,
                layer=StopOrder.STORAGE,
                is_ready=self._accepts_connections,
            )
        )

    def url(self, database: str) -> str:
        return f"postgresql://postgres:{self._password}@{LOOPBACK}:{self._port}/{database}"

    def connect(self, database: str = "postgres") -> psycopg.Connection[Any]:
        return psycopg.connect(self.url(database), autocommit=True)

    def version(self) -> int:
        with self.connect() as connection:
            return connection.info.server_version

    def ensure_database(self, name: str) -> None:
        with self.connect() as connection:
            connection.execute("SELECT pg_advisory_lock(0)")
            found = connection.execute("SELECT FROM pg_database WHERE datname = %s", [name])
            if not found.rowcount:
                connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))

    def is_empty(self, database: str) -> bool:
        with self.connect(database) as connection:
            return not connection.execute("SELECT FROM pg_stat_user_tables").rowcount

    def dump(self, database: str, file: Path) -> None:
        self._run_client("pg_dump", database, "--format=custom", f"--file={file}")

    def restore(self, database: str, file: Path) -> None:
        self._run_client("pg_restore", database, "--single-transaction", file)

    def _run_client(self, program: str, database: str, *options: str | Path) -> None:
        path = self._context.programs.path("postgres").resolve().with_name(program)
        url = f"postgresql://postgres@{LOOPBACK}:{self._port}/{database}"
        self._context.supervisor.run(
            ProcessSpec(program, [path, "--dbname", url, *options], {"PGPASSWORD": self._password})
        )

    def _accepts_connections(self) -> bool:
        try:
            psycopg.connect(self.url("postgres"), connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True


def _initialise(context: SandboxContext, run_as: list[str], data: Path) -> None:
    # Built in another folder and renamed, so an interrupted start leaves no partial database.
    staging = data.with_name("draft")
    shutil.rmtree(staging, ignore_errors=True)
    options = [
        f"--pgdata={staging}",
        f"--pwfile={context.directory.secret_file('postgres-password')}",
        f"--locale={LOCALE}",
        "--encoding=UTF8",
        "--username=postgres",
        "--auth=scram-sha-256",
        *([] if context.durable else ["--no-sync"]),
    ]
    context.supervisor.run(
        ProcessSpec("postgres", [*run_as, context.programs.path("initdb"), *options])
    )
    staging.rename(data)


def _non_root_prefix(server: Path, home: Path) -> list[str]:
    """Return the first prefix that works on this machine, and give `home` to its user."""
    for prefix, owner in NON_ROOT_PREFIXES:
        trial = [*prefix, str(server), "--version"]
        if shutil.which(prefix[0]) and subprocess.run(trial, capture_output=True).returncode == 0:
            if home.stat().st_uid != owner:
                for path in [*home.rglob("*"), home]:
                    os.chown(path, owner, owner, follow_symlinks=False)
            return prefix
    raise SandboxError(
        "PostgreSQL does not run as root, and neither unshare nor setpriv can change its user "
        "here. Start the sandbox as an ordinary user."
    )

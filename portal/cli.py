"""The `gpu-portal` command. Each subcommand imports only what it needs, to start quickly."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpu_portal import PortalError, credentials
from gpu_portal.cli.completion import complete_if_asked
from gpu_portal.cli.main import run_command
from gpu_portal.cli.terminal import say
from gpu_portal.commands import COMMANDS, overview
from gpu_portal.resources.operations import Operations

#: Django commands that need no database, broker or key.
_OFFLINE = {"check", "makemigrations", "help", "--help", "version", "--version", "spectacular"}


def manage(argv: list[str]) -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
    if argv and argv[0] not in _OFFLINE and "--help" not in argv:
        _require_settings()
    from django.core.management import execute_from_command_line

    execute_from_command_line(["manage.py", *argv])


def _require_settings() -> None:
    # django-environ imports Django, which the tenants' commands must not wait for.
    from portal import environment

    environment.require()


def _open_database() -> Operations | None:
    """Return the operators' commands' access to the database, if the settings here name one."""
    from portal import environment

    # An unrelated `.env` in this folder must not change where the client sends its token.
    if not environment.names_a_database():
        return None
    # The database wins, because a script on the server may well have a tenant's token too.
    with suppress(PortalError):
        url = credentials.current().url
        say(f"Using the database that the settings here name. To use {url}, add --api.")
    environment.require()
    import django

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
    django.setup()
    from portal.operations import DatabaseOperations

    return DatabaseOperations()


def _rotate_keys(options: argparse.Namespace) -> None:
    manage(["rotate_keys", *["--no-color"] * options.no_color])


def _demo(options: argparse.Namespace) -> None:
    from portal import environment
    from portal.sandbox import demo

    sys.exit(
        demo.run(
            port=options.port,
            directory=options.dir or environment.demo_dir(),
            kubeconfig=options.kubeconfig,
            host=options.host,
            real_node=options.real_node,
        )
    )


def _web(options: argparse.Namespace) -> None:
    _require_settings()
    from portal.server import serve

    with suppress(KeyboardInterrupt):
        serve(options.host, options.port)


def _celery(*argv: str) -> None:
    _require_settings()
    from portal.celery import app

    app.start(["--quiet", *argv, "--loglevel=INFO"])


def _worker(options: argparse.Namespace) -> None:
    # Tasks mostly wait on the network, so threads suffice. Workers need no contact with each other.
    _celery("worker", "--pool=threads", "--without-mingle", "--without-gossip")


def _beat(options: argparse.Namespace) -> None:
    # It does not matter when a periodic task last ran, so no schedule file is kept.
    _celery("beat", "--scheduler=celery.beat:Scheduler")


def _watcher(options: argparse.Namespace) -> None:
    manage(["watch_clusters"])


def _keys(options: argparse.Namespace) -> None:
    import secrets

    from cryptography.fernet import Fernet

    print(f"SECRET_KEY={secrets.token_urlsafe(48)}")
    print(f"ENCRYPTION_KEYS={Fernet.generate_key().decode()}")
    print(f"POSTGRES_PASSWORD={secrets.token_hex(24)}")
    print(f"REDIS_PASSWORD={secrets.token_hex(24)}")


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 65536):
        raise argparse.ArgumentTypeError("a port is a number from 1 to 65535")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    from importlib.metadata import version

    parser = argparse.ArgumentParser(
        "gpu-portal",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        allow_abbrev=False,
        epilog="`gpu-portal COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("gpu-portal"))
    # argparse would list all commands as one group, so the description lists them instead.
    commands = parser.add_subparsers(
        prog="gpu-portal", required=True, metavar="COMMAND", help=argparse.SUPPRESS
    )
    for_servers: dict[str, str] = {}
    for name in COMMANDS:
        commands.add_parser(name)

    def add(
        name: str, run: Callable[[argparse.Namespace], None] | None, summary: str
    ) -> argparse.ArgumentParser:
        for_servers[name] = summary
        command = commands.add_parser(name, description=summary, allow_abbrev=False)
        command.set_defaults(run=run)
        return command

    demo = add("demo", _demo, "Run everything on this machine, with simulated GPU nodes.")
    demo.add_argument("--dir", type=Path, help="where data is kept")
    demo.add_argument("--kubeconfig", type=Path, help="use this cluster, not a simulated one")
    demo.add_argument(
        "--real-node",
        action=argparse.BooleanOptionalAction,
        help="require, or leave out, this machine as a node that really runs containers "
        "(default: it joins if it can)",
    )
    web = add("web", _web, "Serve the pages, the admin and the API.")
    for server in (demo, web):
        server.add_argument("--host", default="127.0.0.1", help="the address to listen on")
        server.add_argument("--port", type=_port, default=8000, help="the port to listen on")
    add("worker", _worker, "Write workloads and quotas to the clusters.")
    add("beat", _beat, "Schedule periodic tasks, such as re-sending unfinished work.")
    add("watcher", _watcher, "Watch the clusters and record what happens there.")
    add("keys", _keys, "Print fresh secrets for a .env file.")
    rotate = add("rotate-keys", _rotate_keys, "Encrypt all stored credentials with the newest key.")
    rotate.add_argument("--no-color", action="store_true", help="print no colours")
    add("manage", None, "Run a Django management command.")
    parser.description = overview({"running the portal": for_servers})
    return parser


def main() -> None:
    complete_if_asked(_parser)
    if sys.argv[1:] and sys.argv[1] in COMMANDS:
        sys.exit(run_command(sys.argv[1], sys.argv[2:], _open_database))
    if sys.argv[1:2] == ["manage"]:
        return manage(sys.argv[2:])
    options = _parser().parse_args()
    options.run(options)
    return None

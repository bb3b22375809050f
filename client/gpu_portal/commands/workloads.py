"""`list` and `show`."""

import shlex
from argparse import ArgumentParser, Namespace
from typing import Any

from gpu_portal import Array, Client, Workload
from gpu_portal.api import Json
from gpu_portal.cli.options import add_json, add_project, add_workload
from gpu_portal.cli.terminal import print_columns, print_json, print_list, say
from gpu_portal.commands.arrays import array_rows, describe_array, list_members
from gpu_portal.durations import abbreviated, in_words
from gpu_portal.launching.fields import DURATIONS
from gpu_portal.workloads import UNFINISHED

#: `show` prints these fields first and last. Every other field of the response goes between them,
#: so the launch fields need no list here.
_SHOWN_FIRST = (
    *("name", "id", "project", "owner", "state", "reason", "message", "detail", "exit_code"),
    *("queue_position", "expected_start", "latest_start"),
    *("node", "address", "app_url", "public_url"),
    *("route_message", "product"),
)
_SHOWN_LAST = ("created_at", "started_at", "ended_at", "expires_at", "stops_at", "stop_reason")
#: Only `show --json` has these.
_NOT_SHOWN = (
    "version",
    *("namespace", "flagged", "finished", "stale", "observed_at", "state_since"),
    *("commit", "ahead", "idle_since", "pending_stops"),
)


def list_workloads_options(parser: ArgumentParser) -> None:
    add_project(parser)
    parser.add_argument("--owner", metavar="USER", help="only this person's")
    within = parser.add_mutually_exclusive_group()
    within.add_argument("--array", metavar="NAME", help="the members of this array")
    within.add_argument(
        "--search",
        metavar="WORDS",
        help="in the name, owner, product, image or command; or VAR=value",
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("-a", "--all", action="store_true", help="finished ones too")
    which.add_argument("--state", action="append", help="only in this state; can be repeated")
    add_json(parser)


def list_workloads(options: Namespace) -> None:
    states = None if options.all else options.state or UNFINISHED
    client, who = Client(), {"project": options.project, "owner": options.owner}
    if options.array is not None:
        list_members(client, options)
        return
    # A script or a search gets every workload. Otherwise an array's row stands for its members.
    is_flat = options.json or bool(options.search)
    found = client.workloads(**who, state=states, members=is_flat, search=options.search)
    rows = [workload.data if options.json else _row(workload) for workload in found]
    if not is_flat:
        rows += array_rows(client, options)
    print_list(
        sorted(rows, key=lambda row: row["created_at"], reverse=True),
        ("name", "project", "owner", "product", "kind", "state", "reason", "gpus", "elapsed"),
        expendable=("kind", "product", "project", "owner"),
        as_json=options.json,
        if_empty="There is nothing to list. `gpu-portal run` launches a workload.",
    )
    _warn_if_stale(found)


def _row(workload: Workload) -> Json:
    elapsed = workload.elapsed
    return workload.data | {
        "gpus": workload["gpus"] * workload["workers"],
        "elapsed": None if elapsed is None else abbreviated(int(elapsed.total_seconds())),
    }


def show_options(parser: ArgumentParser) -> None:
    add_workload(parser)
    parser.add_argument("--spec", action="store_true", help="print a file for `run -f`")


def show(options: Namespace) -> None:
    found = Client().find(options.workload, project=options.project)
    if options.spec:
        _print_spec(found, as_json=options.json)
    elif options.json:
        print_json(found.data)
    elif isinstance(found, Array):
        print_columns(describe_array(found))
        say(f"For its members: gpu-portal list --array {found.name}")
    else:
        print_columns(describe(found.data))
    _warn_if_stale([found] if isinstance(found, Workload) else [])


def _print_spec(workload: Workload | Array, *, as_json: bool) -> None:
    from gpu_portal.launching import files, specs

    spec = workload.spec()
    if as_json:
        print_json(spec)
    else:
        print(specs.to_yaml(spec, f"{workload.api.url}/api/v1/{files.SCHEMA_ROUTE}"), end="")
    variables = spec.get("env", {}) | spec.get("parameters", {})
    if hidden := [name for name, value in variables.items() if value is None]:
        say(f"You may not read the values of {', '.join(hidden)}. Fill them in before you run it.")


def describe(workload: Json) -> list[tuple[str, object]]:
    """The rows that `show` prints: each field that has a value, with that value in words."""
    rest = [field for field in workload if field not in (*_SHOWN_FIRST, *_SHOWN_LAST, *_NOT_SHOWN)]
    return [
        (field, _readable(field, value))
        for field in (*_SHOWN_FIRST, *rest, *_SHOWN_LAST)
        if (value := workload[field]) not in (None, "", [], {})
    ]


def _readable(field: str, value: Any) -> object:
    if field == "volumes":
        return ", ".join(f"{m['name']}:{m['path']}{':ro' * m['read_only']}" for m in value)
    if field in ("env", "secret_env"):
        # The values of another person's variables are null.
        return shlex.join(name if v is None else f"{name}={v}" for name, v in value.items())
    if field == "source":
        return f"{value['url']} {value['ref']}".strip()
    if field in DURATIONS:
        return in_words(value)
    return shlex.join(map(str, value)) if isinstance(value, list) else value


def _warn_if_stale(workloads: list[Workload]) -> None:
    for project in sorted({workload.project for workload in workloads if workload.stale}):
        say(f"The portal is out of touch with the cluster of {project}, so this may be old news.")

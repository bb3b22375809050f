"""`logs`."""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from portal.client import credentials
from portal.client.api import PATIENCE, Api
from portal.client.following import MAX_LINES, LogFollower, watch
from portal.client.lookup import find_workload
from portal.client.options import add_workload


def logs_options(parser: ArgumentParser) -> None:
    add_workload(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the workload ends")
    parser.add_argument(
        "--tail", type=_lines, default=1000, metavar="N", help="the last N lines; 1000 by default"
    )


def logs(options: Namespace) -> None:
    api = Api(credentials.current())
    workload = find_workload(api, options.workload, options.project)
    if not options.follow:
        _print(api.read(f"workloads/{workload['id']}/logs/", tail=options.tail), options.json)
        return
    log = LogFollower(api, PATIENCE, backlog=options.tail)
    for seen in watch(api, workload, PATIENCE):
        if text := log.read_on(seen):
            _print(text, options.json)


def _print(text: bytes, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"text": text.decode(errors="replace")}))
    else:
        sys.stdout.buffer.write(text)
    sys.stdout.flush()


def _lines(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MAX_LINES):
        raise ArgumentTypeError(f"Ask for 1 to {MAX_LINES} lines.")
    return int(text)

"""`gpu-portal demo`: a sandbox that runs until it is told to stop."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from portal.sandbox.directory import write_private
from portal.sandbox.errors import SandboxError
from portal.sandbox.ports import LOOPBACK
from portal.sandbox.programs import PROMETHEUS
from portal.sandbox.stack import Sandbox


class News(Enum):
    CHANGED = auto()
    STOP = auto()


def run(*, port: int, directory: Path, kubeconfig: Path | None, host: str = LOOPBACK) -> int:
    # Signals only post news, so none can interrupt the starting or the stopping of a child.
    news: SimpleQueue[News] = SimpleQueue()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: news.put(News.STOP))
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Respect nohup.
        signal.signal(signal.SIGHUP, lambda *_: news.put(News.STOP))
    try:
        with Sandbox(
            directory,
            port=port,
            kubeconfig=kubeconfig,
            host=host,
            on_launch=lambda: news.put(News.CHANGED),
        ) as sandbox:
            _serve(sandbox, news, simulated=kubeconfig is None)
    except SandboxError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _serve(sandbox: Sandbox, news: SimpleQueue[News], *, simulated: bool) -> None:
    demo_file = sandbox.directory / "demo.json"
    environment_file = sandbox.directory / "environment.json"

    def withdraw() -> None:
        demo_file.unlink(missing_ok=True)
        environment_file.unlink(missing_ok=True)

    withdraw()  # A demo that was killed has left its own.
    print(f"Starting the demo in {sandbox.directory}", flush=True)
    if not _start(sandbox, news):
        return
    try:
        write_private(environment_file, json.dumps(sandbox.environment(), indent=2))
        write_private(demo_file, json.dumps(sandbox.portal(), indent=2))
        if simulated and not sandbox.is_measured:
            print(f"GPU use is not measured. For that, install {PROMETHEUS.advice}.")
        print(_welcome(sandbox.portal(), sandbox.directory, simulated=simulated), flush=True)
        while news.get() is not News.STOP:
            write_private(demo_file, json.dumps(sandbox.portal(), indent=2))
    finally:
        withdraw()


def _start(sandbox: Sandbox, news: SimpleQueue[News]) -> bool:
    """Start the portal, unless told to stop first; closing the sandbox then ends the attempt."""
    pool = ThreadPoolExecutor()
    starting = pool.submit(sandbox.portal)
    pool.shutdown(wait=False)
    starting.add_done_callback(lambda _: news.put(News.CHANGED))
    while not starting.done():
        if news.get() is News.STOP:
            return False
    starting.result()
    return True


def _welcome(demo: dict[str, Any], directory: Path, *, simulated: bool) -> str:
    accounts = [f"  {name:<10}{user['password']}" for name, user in demo["users"].items()]
    return "\n".join(
        [
            "",
            f"GPU Portal is ready at {demo['url']}",
            *(["Kubernetes is real; only the GPU nodes are simulated."] if simulated else []),
            "",
            f"  {'User':<10}Password",
            *accounts,
            "",
            f"API tokens and the kubeconfig: {directory / 'demo.json'}",
            f"Logs: {directory / 'logs'}",
            "Press Ctrl-C to stop. The data is kept for the next start.",
        ]
    )

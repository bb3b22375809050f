"""The checkout and the relay of SIGTERM, under a real /bin/sh and with a real git."""

import base64
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from gpu.backends.common.wrappers import GIT_SECRET
from gpu.rules.storage.sources import clean_source, commit_in
from tests.support.data.builders import SLICE, manifest, product_spec_of
from tests.support.servers.repositories import Repository

WHOLE = product_spec_of("whole", node_labels={"a": "b"})


def argv_of(product_spec=WHOLE, **definition):
    """Return the container's argv, as a kubelet would start it."""
    (spec,) = manifest(product_spec, **definition)[-1]["spec"]["template"]["spec"]["containers"]
    return [re.sub(r"\$\$", "$", word) for word in spec["command"] + spec.get("args", [])]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository that a plain file server can serve, and the ids of its two commits."""
    made, commits = Repository(tmp_path_factory.mktemp("served") / "model.git"), []
    for number, text in enumerate(["one\n", "two\n"]):
        commits.append(made.commit({"version": text}))
        for ref in (f"tags/v{number}", f"heads/branch/{number}", f"pull/{number}/head"):
            made.git("update-ref", f"refs/{ref}", "HEAD")
    made.git("update-server-info")
    return made.folder, commits


@pytest.fixture
def check_out(tmp_path):
    def run(url, ref="", command="cat version", **env):
        argv = argv_of(source=clean_source({"url": str(url), "ref": ref}), command=command)
        argv = [re.sub("^/source/", f"{tmp_path}/", word) for word in argv]
        env = {"PATH": os.environ["PATH"], "CHECKOUT_REPORT": str(tmp_path / "report"), **env}
        done = subprocess.run(argv, env=env, text=True, capture_output=True, timeout=60)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    ("ref", "index"),
    [("", 1), ("main", 1), ("v0", 0), ("branch/0", 0), ("{0:.10}", 0), ("refs/pull/0/head", 0)],
)
def test_the_command_runs_in_the_ref_and_the_log_names_its_commit(
    repository, check_out, ref, index
):
    folder, commits = repository
    code, log = check_out(folder, ref.format(*commits))
    assert (code, commit_in(log), log.split("\n")[1]) == (0, commits[index], ["one", "two"][index])


def test_an_existing_checkout_is_left_unchanged(repository, check_out):
    check_out(repository[0], command="echo my edit > version")
    code, log = check_out(repository[0])
    assert (code, log.endswith("as it was found\nmy edit\n")) == (0, True)


@pytest.mark.parametrize(
    ("url", "ref", "env", "words"),
    [
        ("{}", "", {"PATH": "/nowhere"}, "Its image has no git"),
        ("{}/absent", "", {}, "could not be cloned"),
        ("{}", "nope", {}, "no branch, tag or commit named nope"),
    ],
)
def test_a_failed_checkout_is_explained_and_the_command_does_not_run(
    repository, check_out, tmp_path, url, ref, env, words
):
    code, log = check_out(url.format(repository[0]), ref, "echo ran", **env)
    assert (code, commit_in(log), "ran\n" in log) == (125, "", False)
    assert words in (tmp_path / "report").read_text().split("\n")[0]
    assert check_out(repository[0])[1].endswith("two\n")


@contextmanager
def private_server(folder, login):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if (
                self.headers["Authorization"]
                == f"Basic {base64.b64encode(login.encode()).decode()}"
            ):
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("secret", "login"), [("t0k$en'", "x-access-token:t0k$en'"), ("me:a:b c", "me:a:b c")]
)
def test_a_secret_opens_a_private_repository_and_is_left_nowhere(
    repository, check_out, secret, login
):
    with private_server(repository[0].parent, login) as server:
        assert check_out(f"{server}/model.git")[0] == 125
        code, log = check_out(
            f"{server}/model.git", "", "env; cat .git/config", **{GIT_SECRET: secret}
        )
    assert (code, secret in log) == (0, False)


TRAINER = """\
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), print("saved"), sys.exit(0)))
print("ready", flush=True)
time.sleep(60)
"""


@pytest.mark.slow
@pytest.mark.parametrize("shared_slice", [False, True])
@pytest.mark.parametrize(
    "script",
    [
        "true; {python} train.py; echo went on",
        "exec {python} train.py",
        "{python} train.py | tee log",
        "bash train.sh",
        "./train.sh",
        ["bash", "-c", "cd . && {python} train.py; echo went on"],
        ["./train.sh"],
        "trap 'echo saved; exit' TERM; (echo ready; exec sleep 60) & wait",
    ],
)
def test_sigterm_reaches_the_program_and_the_container_waits_for_it(tmp_path, script, shared_slice):
    (tmp_path / "train.py").write_text(TRAINER)
    (tmp_path / "train.sh").write_text(f"#!/bin/sh\n{sys.executable} train.py\necho went on\n")
    (tmp_path / "train.sh").chmod(0o755)
    fill = partial(str.format, python=sys.executable)
    command = fill(script) if isinstance(script, str) else list(map(fill, script))
    argv = argv_of(*[SLICE] * shared_slice, command=command, kind="job", max_runtime=60)
    env = os.environ | {"RUN_ONCE_STATE": str(tmp_path)}
    with subprocess.Popen(argv, cwd=tmp_path, env=env, text=True, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == "ready\n"
        first.send_signal(signal.SIGTERM)
        first.wait(30)
        # A container's other processes die with its first, so only what is there by now counts.
        os.set_blocking(first.stdout.fileno(), False)
        assert os.read(first.stdout.fileno(), 100) == b"saved\n"


def test_the_relay_passes_on_the_exit_code():
    assert subprocess.run(argv_of(command="true; exit 7")).returncode == 7


def test_the_relay_does_not_signal_a_programs_own_workers(tmp_path):
    (tmp_path / "train.py").write_text(
        "import signal, subprocess, sys\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
        "worker = subprocess.Popen(['sleep', '60'])\n"
        "print('ready', flush=True)\n"
        "signal.sigwait([signal.SIGTERM])\n"
        # The worker has inherited the mask, so a signal that was sent to it would be pending.
        "print(open(f'/proc/{worker.pid}/status').read())\n"
        "worker.kill()\n"
    )
    argv = argv_of(command=f"{sys.executable} train.py")
    with subprocess.Popen(argv, cwd=tmp_path, text=True, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == "ready\n"
        first.terminate()
        assert re.search(r"ShdPnd:\s0+\n", first.communicate(timeout=30)[0])


def test_the_relay_does_not_make_programs_ignore_ctrl_c():
    argv = argv_of(command="grep SigIgn /proc/self/status")
    ignored = int(subprocess.check_output(argv, text=True).split()[1], 16)
    assert not ignored & 1 << (signal.SIGINT - 1)

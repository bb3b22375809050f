"""The portal on a real kubelet. These fixtures take the place of the simulated ones."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from gpu.models import Cluster
from portal.sandbox.stack import Sandbox
from tests.browser.conftest import browser, sign_in  # noqa: F401
from tests.node import images, network
from tests.node.git_server import ServedRepository
from tests.node.lab import WHOLE, NodeLab, add_gpus
from tests.support.plugins.live import add_product

collect_ignore_glob = [] if network.is_entered() else ["*"]

LOGS = ("real-node", "web", "worker", "watcher")


@pytest.fixture(scope="session")
def sandbox():
    if not network.is_entered():
        pytest.fail("Run these tests with: python -m tests.node", pytrace=False)
    os.environ["GIT_HTTP_HOSTS"] = network.INTERNET
    with (
        tempfile.TemporaryDirectory(prefix="gpu-portal-node-tests-") as directory,
        Sandbox(Path(directory), durable=False) as started,
    ):
        yield started


@pytest.fixture(scope="session")
def node(sandbox):
    with ThreadPoolExecutor() as meanwhile:
        portal = meanwhile.submit(sandbox.portal, samples=False)
        started = sandbox.real_node()
        portal.result()
    network.join_the_pods(started)
    add_gpus(sandbox.cluster().api)
    return started


@pytest.fixture(scope="session")
def demo(sandbox, node, live_database):
    """What `demo.json` holds."""
    with live_database():
        add_product(Cluster.objects.get(slug="sandbox"), WHOLE)
    return sandbox.portal(samples=False)


@pytest.fixture(scope="session")
def small_image(node):
    return node.load(images.small())


@pytest.fixture(scope="session")
def full_image(sandbox, node):
    """The demo's own image, with JupyterLab, Python and git. Its product comes with it."""
    sandbox.add_real_node()
    return sandbox.portal(samples=False)["real_node"]["image"]


@pytest.fixture
def new_lab(demo, kube, small_image):
    labs = []

    def make(product=WHOLE.slug, grant=2, **project):
        labs.append(NodeLab(demo, kube, product, small_image, **project))
        if grant:
            labs[-1].grant(grant)
        return labs[-1]

    yield make
    for lab in labs:
        lab.clear_away()


@pytest.fixture
def repository(tmp_path):
    with closing(ServedRepository(tmp_path / "code.git")) as served:
        yield served


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The sandbox's folder is removed, so a failure's report takes the last lines of its logs."""
    report = yield
    if report.failed and (sandbox := item.funcargs.get("sandbox")):
        for log in (sandbox.directory / "logs" / f"{name}.log" for name in LOGS):
            lines = log.read_text(errors="replace").splitlines()[-8:] if log.exists() else []
            report.sections.append((f"Captured log of {log.stem}", "\n".join(lines)))
    return report

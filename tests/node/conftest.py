"""The portal on a real kubelet. These fixtures take the place of the simulated ones."""

import importlib.util
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from gpu.models import Cluster
from portal.sandbox.stack import Sandbox
from tests.browser.conftest import browser, sign_in  # noqa: F401
from tests.node import images, namespaces
from tests.node.git_server import ServedRepository
from tests.node.lab import WHOLE, NodeLab
from tests.node.node import Node
from tests.support.live import add_product
from tests.support.programs import need

collect_ignore_glob = [] if namespaces.are_entered() else ["*"]

LOGS = ("kubelet", "containerd", "web", "worker", "watcher")


@pytest.fixture(scope="session")
def sandbox():
    if not namespaces.are_entered():
        pytest.fail("Run these tests with: python -m tests.node", pytrace=False)
    # The folder goes with the namespaces.
    directory = Path(tempfile.mkdtemp(prefix="sandbox-"))
    with Sandbox(directory, durable=False, node_address=namespaces.NODE_ADDRESS) as started:
        yield started


@pytest.fixture(scope="session")
def node(sandbox):
    with ThreadPoolExecutor() as meanwhile:
        portal = meanwhile.submit(sandbox.portal, samples=False)
        started = Node(sandbox)
        portal.result()
    return started


@pytest.fixture(scope="session")
def demo(sandbox, node, live_database):
    """What `demo.json` holds."""
    with live_database():
        add_product(Cluster.objects.get(slug="sandbox"), WHOLE)
    return sandbox.portal(samples=False)


@pytest.fixture(scope="session")
def small_image(node):
    return images.small().reference


@pytest.fixture(scope="session")
def full_image(node):
    need(importlib.util.find_spec("jupyterlab"), "Install the dev extra, which has JupyterLab.")
    return node.load(images.full())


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
def pytest_runtest_makereport():
    """The logs go with the namespaces, so a failure's report takes their last lines."""
    report = yield
    if report.failed:
        for name in LOGS:
            for log in namespaces.SCRATCH.glob(f"sandbox-*/logs/{name}.log"):
                lines = log.read_text(errors="replace").splitlines()[-15:]
                report.sections.append((f"Captured log of {name}", "\n".join(lines)))
    return report

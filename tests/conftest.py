import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def sandbox():
    from portal.sandbox.stack import Sandbox

    with (
        tempfile.TemporaryDirectory(prefix="gpu-portal-tests-") as directory,
        Sandbox(Path(directory), durable=False) as started,
    ):
        yield started


@pytest.fixture(scope="session")
def control_plane(sandbox):
    return sandbox.cluster()


@pytest.fixture(scope="session")
def kube(control_plane):
    return control_plane.api

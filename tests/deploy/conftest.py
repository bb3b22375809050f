import pytest

from portal.sandbox.ports import Ports
from tests.deploy.compose import Project


@pytest.fixture
def compose(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def port():
    ports = Ports()
    yield str(ports.reserve())
    ports.release()

"""One sandbox serves the whole run. Each of its parts starts when a test first needs it."""

import tempfile
from pathlib import Path

import environ
import pytest
from django.db import connection

from portal.sandbox.stack import Sandbox

TEST_DATABASE = "test_portal"

pytest_plugins = [
    f"tests.support.plugins.{name}"
    for name in ("cast", "clock", "commands", "garbage", "groups", "live", "reviews", "visits")
]


@pytest.fixture(scope="session")
def sandbox():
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


@pytest.fixture(scope="session")
def django_db_modify_db_settings(sandbox):
    """Point Django at the sandbox's PostgreSQL."""
    connection.settings_dict.update(environ.Env.db_url_config(sandbox.database()), OPTIONS={})


@pytest.fixture(scope="session")
def django_db_setup(sandbox, django_test_environment, django_db_modify_db_settings):
    """Give the tests that roll back a database apart from the running portal's."""
    sandbox.migrated_database(TEST_DATABASE)
    connection.close()
    connection.settings_dict["NAME"] = TEST_DATABASE

"""The cached dump that stands in for `migrate` in a sandbox that is not durable."""

import shutil

import psycopg
import pytest

from portal.sandbox.processes.launcher import IMPORT_ROOT
from portal.sandbox.services.migrated import fingerprint


def installation_of(url):
    with psycopg.connect(url) as connection:
        [(found,)] = connection.execute("SELECT id FROM gpu_installation")
    return found


def test_each_database_is_an_installation_of_its_own(sandbox):
    first, second = (sandbox.migrated_database(name) for name in ("first", "second"))
    assert installation_of(first) != installation_of(second)


@pytest.mark.parametrize("file", ["0001_initial.py", "9999_new.py"])
def test_a_changed_or_new_migration_needs_a_new_dump(tmp_path, file):
    migrations = shutil.copytree(IMPORT_ROOT / "gpu/migrations", tmp_path / "gpu/migrations")
    before = fingerprint(180000, tmp_path)
    assert fingerprint(180000, tmp_path) == before != fingerprint(170000, tmp_path)
    (migrations / file).write_text("# Changed\n")
    assert fingerprint(180000, tmp_path) != before

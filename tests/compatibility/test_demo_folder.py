"""A demo folder that 0.1.0 itself has made and used, opened by today's demo."""

import base64
import json
import os
import sys
from contextlib import closing, contextmanager

import psycopg
import pytest

from portal.sandbox.programs import cache_directory
from portal.sandbox.services.kubeapi import KubeApi
from tests.compatibility.releases import ROOT, unpack_first_release
from tests.deploy.conftest import port  # noqa: F401
from tests.deploy.containers import running
from tests.support.lab import Lab, client_for, ok
from tests.support.programs import need
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PATIENCE = 240
#: Each list, with the fields of its entries that the passing of time does not change.
LISTS = {
    "users": ("username", "email"),
    "tokens": ("id", "name"),
    "projects": ("slug", "name", "namespace"),
    "products": ("slug", "name"),
    "grants": ("id", "project", "product", "count"),
    "prices": ("id", "product", "amount"),
    "workloads": ("id", "name", "state", "image", "command", "env"),
    "ledger": ("run", "pod_uid", "started_at"),
    "audit": ("id", "at", "action"),
    "projects/vision/members": ("user", "role"),
    "projects/old/secrets": ("name",),
    "projects/old/volumes": ("name", "state", "size"),
}


@pytest.fixture
def old_source(tmp_path):
    try:
        return unpack_first_release(tmp_path / "source")
    except LookupError as error:
        need(False, str(error))


@contextmanager
def demo_of(source, folder, port):  # noqa: F811
    settings = {name: os.environ[name] for name in ("PATH", "HOME")}
    settings |= {"PYTHONPATH": str(source), "GPU_PORTAL_CACHE": str(cache_directory())}
    argv = [sys.executable, "-m", "portal", "demo", "--dir", folder, "--port", port]
    with running(argv, cwd=source, env=settings) as process:
        eventually(lambda: (folder / "demo.json").exists() or process.poll() is not None, PATIENCE)
        demo = json.loads((folder / "demo.json").read_text())
        with closing(KubeApi.from_kubeconfig(demo["kubeconfig"])) as kube:
            yield demo, kube


def listed(api):
    found = set()
    for route, fields in LISTS.items():
        url, before = f"{route}/?page_size=200", len(found)
        while url:
            page = ok(api.get(url))
            found |= {(route, *(str(row[name]) for name in fields)) for row in page["results"]}
            url = page.get("next")
        assert len(found) > before, route
    return found


def migrations(demo):
    with psycopg.connect(demo["database_url"]) as database:
        rows = database.execute("SELECT name FROM django_migrations WHERE app = 'gpu'")
        return {name for (name,) in rows}


def test_it_opens_with_all_its_data_and_its_workloads_go_on(old_source, tmp_path, port):  # noqa: F811
    folder = tmp_path / "demo"
    with demo_of(old_source, folder, port) as (old, kube):
        lab = Lab(old, kube, "old", "v100-shared-8g", cluster="sandbox")
        lab.grant(2)
        ok(lab.api.post("projects/old/secrets/", json={"name": "key", "value": "Größe"}), 201)
        lab.volume("data", size="1Gi")
        job = lab.launch("job", kind="job", command="echo Größe")
        lab.until(job, "succeeded", timeout=PATIENCE)
        mounts = [{"name": "data", "path": "/data"}]
        service = lab.launch("service", command="echo serving; sleep infinity", volumes=mounts)
        lab.until(service, "running", timeout=PATIENCE)

        def is_settled():
            url = "workloads/?state=pending&state=releasing&state=running&page_size=200"
            busy = ok(lab.operator.get(url))["results"]
            return all(each["state"] == "running" and each["kind"] != "job" for each in busy)

        eventually(is_settled, PATIENCE)
        before, pod = listed(lab.operator), lab.pod()["metadata"]["uid"]
        assert migrations(old) == {"0001_initial", "0002_installation_id"}

    with demo_of(ROOT, folder, port) as (new, lab.kube), client_for(old, "operator") as operator:
        assert new["users"] == old["users"]
        assert migrations(new) == {file.stem for file in ROOT.glob("gpu/migrations/0*.py")}
        assert before - listed(operator) == set()
        assert lab.log(job) == lab.log(job, whole=True) == "Größe\n"
        assert lab.pod()["metadata"]["uid"] == pod

        # That these go through also shows that the portal has not taken it for a restore.
        reader = lab.launch("reader", command="sleep infinity", secret_env={"KEY": "key"})
        lab.until(reader, "running", timeout=PATIENCE)
        # A simulated node does not read Secrets, so look at what a real one would be given.
        given = [
            value for each in lab.objects("secrets") for value in each.get("data", {}).values()
        ]
        assert base64.b64encode("Größe".encode()).decode() in given
        lab.until(lab.act(service, "stop"), "stopped", timeout=PATIENCE)
        assert lab.log(service, whole=True) == "serving\n"

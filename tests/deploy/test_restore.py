"""docs/operating/backup.md, on a running portal, with PostgreSQL's own programs."""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import psycopg
import pytest
from celery import Celery

from gpu.clusterconfig import rbac
from tests.support.lab import Lab, client_for, ok
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

MARKER = f"/apis/coordination.k8s.io/v1/namespaces/{rbac.NAMESPACE}/leases/{rbac.MARKER}"
MARKER_ROLE = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{rbac.NAMESPACE}/roles/{rbac.MARKER}"
HELD = "SELECT FROM gpu_restore WHERE accepted_at IS NULL"
#: A mail that is unsent in the backup, and is sent after the backup was taken.
_OLD_MAIL = """
    WITH notice AS (
        INSERT INTO gpu_notice (id, topic, key, title, body, path, data, raised_at)
        VALUES (gen_random_uuid(), 'budget', random(), 'Old news', '', '/', '{}', now())
        RETURNING id
    )
    INSERT INTO gpu_delivery (notice_id, user_id, state, due_at, attempts, error, in_outage)
    SELECT notice.id, gpu_user.id, 'waiting', now(), 0, '', false
    FROM notice, gpu_user WHERE username = 'tenant' RETURNING id
"""


def sql(site, statement, *parameters):
    with psycopg.connect(site.database(), autocommit=True) as database:
        return database.execute(statement, parameters or None).fetchone()


@contextmanager
def down(site, *names):
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(site.children[name].stopped())
        yield


def await_marks(site, count=2, hurry=False, cluster="sandbox"):
    """With `hurry`, trigger each mark instead of waiting for beat's interval."""
    counter = "SELECT count FROM gpu_marker JOIN gpu_cluster ON id = cluster_id WHERE slug = %s"
    with Celery(broker=site.redis(), set_as_current=False, fixups=[]) as queue:
        for _ in range(count):
            before = eventually(lambda: sql(site, counter, cluster))
            if hurry:
                queue.send_task("gpu.check_for_restore")
            eventually(lambda b=before: sql(site, counter, cluster) > b, 60)


class Dump:
    evidence = "loaded from a dump"

    def __init__(self, site, folder):
        self._site, self._file = site, folder / "portal.dump"
        self._run("pg_dump", "--format=custom", f"--file={self._file}")

    def restore(self):
        """With everything running, and with no help from the marker."""
        with down(self._site, "worker"):
            self._site.cluster().api.delete(MARKER)
            with psycopg.connect(self._site.database("postgres"), autocommit=True) as server:
                server.execute("DROP DATABASE portal WITH (FORCE)")
                server.execute("CREATE DATABASE portal")
            self._run("pg_restore", "--no-owner", "--single-transaction", self._file)

    def _run(self, name, *arguments):
        program = self._site.context.programs.path("postgres").with_name(name)
        subprocess.run([program, "--dbname", self._site.database(), *arguments], check=True)


class Snapshot:
    evidence = "heard of a later moment"

    def __init__(self, site, folder):
        self._site, self._data, self._copy = site, site.directory / "postgres/data", folder / "copy"
        with down(site, "postgres"):
            subprocess.run(["cp", "-a", self._data, self._copy], check=True)

    def restore(self):
        with down(self._site, "postgres"):
            shutil.rmtree(self._data)
            subprocess.run(["cp", "-a", self._copy, self._data], check=True)


def token_by_password(demo, who):
    with httpx.Client(base_url=demo["url"], timeout=30) as browser:

        def post(path, **body):
            (token,) = (value for name, value in browser.cookies.items() if "csrf" in name)
            return browser.post(path, headers={"X-CSRFToken": token}, **body)

        eventually(lambda: browser.get("/accounts/login/").is_success)
        post("/accounts/login/", data={"login": who, "password": demo["users"][who]["password"]})
        return ok(post("/api/v1/tokens/", json={"name": "after the restore"}), 201)["token"]


def on_cluster(lab):
    """What only the portal changes: which objects there are, and what is asked of them."""
    kinds = ("deployments", "resourceclaimtemplates", "resourcequotas", "persistentvolumeclaims")
    objects = [obj for kind in kinds for obj in lab.objects(kind)]
    return {
        obj["metadata"]["uid"]: (obj["spec"], obj["metadata"].get("deletionTimestamp"))
        for obj in objects
    }


def test_a_restart_a_fail_over_and_a_forged_marker_are_not_taken_for_a_restore(apart, own_lab):
    own_lab.run("before")
    with down(apart, "postgres"):
        (apart.directory / "postgres/data/standby.signal").touch()
    assert sql(apart, "SELECT pg_promote()") == (True,)
    await_marks(apart, 1)
    (key,) = eventually(lambda: own_lab.kube.find(MARKER))["metadata"]["annotations"]
    own_lab.kube.patch(MARKER, {"metadata": {"annotations": {key: f"{key} 999999"}}})
    await_marks(apart, hurry=True)

    own_lab.run("after")
    assert sql(apart, "SELECT count(*) FROM gpu_restore") == (0,)


@pytest.mark.parametrize("backup", [Dump, Snapshot])
def test_restoring_an_old_backup_does_no_harm_on_the_cluster(backup, apart, own_lab, tmp_path):
    lab = own_lab
    lab.run("kept")
    released = lab.run("released")
    lab.volume("deleted", size="1Gi")
    with down(apart, "worker"):
        job = lab.launch("job", kind="job", command="echo done")
        started = lab.launch("started")
        (mail,) = sql(apart, _OLD_MAIL)
        taken = backup(apart, tmp_path)

    lab.until(job, "succeeded", timeout=90)
    lab.until(started, "running")
    lab.until(lab.act(released, "release"), "released")
    lab.api.delete(f"projects/{lab.slug}/volumes/deleted/?confirm=deleted").raise_for_status()
    lab.grant(1)
    lab.volume("newer", size="1Gi")
    lab.run("newer")
    eventually(lambda: len(lab.objects("persistentvolumeclaims")) == 1)
    await_marks(apart, hurry=True)
    truth = on_cluster(lab)

    taken.restore()

    # Nobody has asked for the report yet.
    eventually(lambda: sql(apart, HELD) is not None, 90)
    eventually(lambda: lab.api.get("projects/").status_code == 401)
    old_token = lab.api.headers["Authorization"]
    for client, who in ((lab.api, "tenant"), (lab.operator, "operator")):
        client.headers["Authorization"] = f"Bearer {token_by_password(lab.demo, who)}"
    since = lab.launch("since")
    eventually(lambda: "on hold" in lab.get(since)["message"])
    report = ok(lab.operator.get("restore/"))
    assert backup.evidence in report["evidence"]
    assert [(d["code"], d["name"]) for d in report["differences"] if d["project"] == lab.slug] == [
        ("gone", "released"),
        ("may_have_run", "job"),
        ("started_since", "started"),
        ("newer", "Deployment/newer"),
        ("volume_gone", "deleted"),
        ("quota", "gpu-portal"),
    ]
    delivery = "SELECT state, attempts FROM gpu_delivery WHERE id = %s"
    assert (on_cluster(lab), sql(apart, delivery, mail)) == (truth, ("waiting", 0))

    ok(lab.operator.post("restore/accept/", json={"digest": report["digest"], "keep_tokens": True}))

    lab.api.headers["Authorization"] = old_token
    for workload in (job, released):
        lab.until(workload, "stopped", "restored")
    for workload in (started, since):
        lab.until(workload, "running")
    lab.volume("deleted", "failed")
    await_marks(apart)
    names = sorted(obj["metadata"]["name"] for obj in lab.objects("deployments"))
    assert names == ["kept", "newer", "since", "started"]
    assert on_cluster(lab).keys() >= truth.keys()
    assert len(lab.objects("persistentvolumeclaims")) == 1
    assert (sql(apart, delivery, mail), sql(apart, HELD)) == (("dropped", 0), None)
    lab.kube.delete(lab.path("deployments", "newer"))


@contextmanager
def without_the_managed_marker(kube):
    rules = kube.get(MARKER_ROLE)["rules"]
    kube.patch(MARKER_ROLE, {"rules": []})
    try:
        yield
    finally:
        kube.patch(MARKER_ROLE, {"rules": rules})


def test_without_the_right_to_a_marker_it_works_and_tells_the_operator(apart, own_lab):
    def warned():
        attention = ok(own_lab.operator.get("overview/"))["attention"]
        return "no_marker" in [concern["code"] for concern in attention]

    with without_the_managed_marker(own_lab.kube):
        eventually(warned)
        own_lab.run()
    eventually(lambda: not warned())


@pytest.fixture
def external_lab(apart):
    """A project in external mode. The cluster's oldest project is archived, and closed to it."""
    demo, plane = apart.portal(), apart.cluster()
    kube, slugs = plane.api, {"slug": "external-slice", "cluster": "platform"}
    for name in ("org-old", "org-new"):
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for obj in rbac.external_rbac(["org-new"]):
        kube.create(obj)
    with client_for(demo, "operator") as operator:
        cluster = {
            "slug": "platform",
            "name": "Platform",
            "quota_mode": "external",
            "access": "stored",
            "server": plane.server,
            "ca_certificate": plane.ca_file.read_text(),
            "credentials": kube.token_for("org-new", rbac.NAME),
        }
        ok(operator.post("clusters/", json=cluster), 201)
        model = ok(operator.get("products/v100-shared-8g/"))
        copied = ("name", "backend", "good_for", "gpu_model", "memory_mib", "compute_percent")
        product = {name: model[name] for name in (*copied, "settings")} | slugs
        key = ok(operator.post("products/", json=product), 201)["quota_key"]
        old = {"slug": "org-old", "name": "Old", "namespace": "org-old", "cluster": "platform"}
        ok(operator.post("projects/", json=old), 201)
        ok(operator.post("projects/org-old/archive/"))
    lab = Lab(demo, kube, "org-new", slugs["slug"], cluster="platform", namespace="org-new")
    lab.add("ResourceQuota", "platform", {"hard": {key: "3"}})
    eventually(lambda: lab.line()["limit"] == 3)
    yield lab
    lab.clear_away()
    # Otherwise the portal would go on watching and marking it during later tests.
    sql(
        apart, "UPDATE gpu_cluster SET sealed_credentials = '' WHERE slug = 'platform' RETURNING id"
    )


def test_in_external_mode_a_projects_namespace_gives_a_snapshot_away(apart, external_lab, tmp_path):
    lab = external_lab
    with without_the_managed_marker(lab.kube):
        kept, released = lab.launch("kept"), lab.launch("released")
        for workload in (kept, released):
            lab.until(workload, "running")
        taken = Snapshot(apart, tmp_path)
        eventually(lambda: lab.api.get("projects/").is_success)
        lab.until(lab.act(released, "release"), "released", timeout=60)
        lab.run("newer")
        await_marks(apart, hurry=True, cluster="platform")
        truth = on_cluster(lab)

        taken.restore()

        eventually(lambda: sql(apart, HELD) is not None, 90)
    eventually(lambda: lab.operator.get("projects/").status_code == 401)
    lab.operator.headers["Authorization"] = f"Bearer {token_by_password(lab.demo, 'operator')}"
    report = ok(lab.operator.get("restore/"))
    assert report["evidence"].startswith("Cluster platform has heard of a later moment")
    assert [
        (d["code"], d["name"]) for d in report["differences"] if d["cluster"] == "platform"
    ] == [
        ("unreadable", "org-old"),
        ("gone", "released"),
        ("newer", "Deployment/newer"),
    ]

    ok(lab.operator.post("restore/accept/", json={"digest": report["digest"], "keep_tokens": True}))

    lab.until(released, "stopped", "restored")
    await_marks(apart, hurry=True, cluster="platform")
    assert (on_cluster(lab), lab.get(kept)["state"], sql(apart, HELD)) == (truth, "running", None)
    # The workload that the backup lacks still uses the platform's quota.
    eventually(lambda: lab.line()["free"] == 1)
    lab.run("since")

"""A short life of a real portal, after which every table has a row."""

from contextlib import suppress
from datetime import timedelta

from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import F
from django.test import Client
from django.utils import timezone
from rest_framework.test import APIClient

from gpu.actions.catalog.restores import accept_restore, review_restore
from gpu.actions.projects.sign_in import sign_in
from gpu.controllers.namespace.file_pods import open_file_pod
from gpu.controllers.periodic.statements import close_months
from gpu.models import Actor, Hold, Marker, NodeStatus, ReadingPack, RecordedForecast, User, Volume
from gpu.models.catalog.restores import start_hold
from gpu.models.usage.ledger_sums import sum_next_period
from gpu.models.usage.reading_packs import unpack_readings
from gpu.rules.projects.identities import OidcIdentity
from gpu.rules.refusals import VolumeOpening
from tests.support.data.archives import archive_of
from tests.support.lab import Lab, ok
from tests.support.waiting import eventually

SLICE, WHOLE = "v100-shared-8g", "a100-80g"
SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
PATIENCE = 180


def run_workloads(demo, kube):
    """The part that takes a cluster. Returns the lab, and a running notebook and service."""
    lab = Lab(demo, kube, "vision", SLICE, cluster="sandbox")
    start_hold("It was moved to another server.")
    portal = Actor.system()
    accept_restore(actor=portal, digest=review_restore(actor=portal).digest, keep_tokens=True)

    ok(lab.operator.post("prices/", json={"product": SLICE, "amount": "0.35"}), 201)
    for product, count in {SLICE: 5, WHOLE: 3, "v100-vm": 1, "cpu": 1}.items():
        lab.grant(count, product, note="For the “first” year")
    ok(lab.api.post("projects/vision/secrets/", json={"name": "key", "value": "Größe"}), 201)
    shared = {"name": "team", "value": "for all", "shared": True}
    ok(lab.api.post("projects/vision/secrets/", json=shared), 201)
    lab.volume("data", size="1Gi")
    upload = lab.upload(archive_of({"train.py": "print('Größe')"}))
    settings = {
        "upload": upload,
        "command": "sleep infinity",
        "env": {"GREETING": 'Größe "$(HOME)"\n'},
        "secret_env": {"KEY": "key"},
        "volumes": [{"name": "data", "path": "/data"}],
        "lease": 86400,
    }
    served = {"port": 8080, "endpoint": "model"}
    notebook, service = lab.launch("notebook", kind="notebook"), lab.launch("service", **settings)
    machine = lab.launch("machine", product="v100-vm", kind="vm", ssh_keys=[SSH_KEY])
    stopped, released = lab.launch("stopped", **served), lab.launch("released", product=WHOLE)
    job = lab.launch("succeeded", kind="job", command="echo Größe")
    failed = lab.launch("failed", product=WHOLE, kind="job", command=["sh", "-c", "exit 3"])
    pending = lab.launch("pending", product="cpu", image="missing")
    queued = lab.launch("queued", product="cpu", kind="job", command="true", queue=True)
    sweep = lab.body("sweep", command="true", upload=upload, parameters={"LR": ["0.1", "0.01"]})
    array = ok(lab.api.post("arrays/", json=sweep), 201)
    lab.launch("evaluation", kind="job", command="true", after=[array["id"], queued["id"]])

    for workload in (notebook, service, machine, stopped, released):
        lab.until(workload, "running", timeout=PATIENCE)
    for workload, state, reason in [
        (lab.act(stopped, "stop"), "stopped", None),
        (lab.act(released, "release"), "released", None),
        (job, "succeeded", None),
        (failed, "failed", None),
        (pending, "pending", "image_pull_failed"),
    ]:
        lab.until(workload, state, reason, timeout=PATIENCE)
    eventually(lambda: ok(lab.api.get(f"arrays/{array['id']}/"))["finished"], PATIENCE)
    lab.volume("opened", size="1Gi")
    with suppress(VolumeOpening):
        open_file_pod(Volume.objects.get(name="opened"))
    for model in (ReadingPack, NodeStatus, Marker, RecordedForecast):
        eventually(model.objects.exists, PATIENCE)
    return notebook, service


def do_the_rest(demo, notebook, service):
    """With no worker, so that nothing is sent and a stop stays under way. Returns a session."""

    def call(method, route, who="operator", **body):
        client = APIClient(headers={"Authorization": f"Bearer {demo['users'][who]['token']}"})
        response = getattr(client, method)(f"/api/v1/{route}", body)
        assert response.status_code < 300, response.text
        return response.content and response.json()

    project, soon = "projects/vision", timezone.now() + timedelta(days=30)
    call("post", f"workloads/{service['id']}/switch/", product=WHOLE)
    call("patch", "users/operator/", email="operator@example.org")
    call("post", "webhooks/", project="vision", url="https://hooks.invalid/gpu")
    asked = {"project": "vision", "product": SLICE, "count": 1, "reason": "A deadline."}
    request = call("post", "grant-requests/", "tenant", **asked, ends_at=soon)
    call("post", f"grant-requests/{request['id']}/approve/")
    call("post", "budgets/", project="vision", gpu_hours="1000.5")
    call("post", f"{project}/caps/", product=SLICE, count=4)
    call("patch", "notifications/settings/", topics={"finished": {"mail": False}})
    robot = call("post", f"{project}/robots/", name="ci")
    call("post", f"{project}/robots/{robot['user']}/tokens/", name="ci")
    call("post", f"{project}/groups/", group="vision")
    sign_in(OidcIdentity("https://id.invalid 1", "visitor", "", "", "", frozenset({"vision"})))
    call("delete", f"{project}/members/visitor/")
    call("post", f"{project}/endpoints/model/keys/", "tenant", name="website")
    call("patch", f"{project}/members/tenant/", role="admin")
    call("post", f"{project}/links/", "tenant", workload=notebook["id"], name="week-1")

    call("post", "departments/", slug="science", name="Science")
    call("post", "departments/science/managers/", user="teammate")
    call("post", "departments/science/allocations/", product=WHOLE, count=8)
    call("patch", f"{project}/", department="science", cost_centre="4711")
    day = {"starts_at": soon, "ends_at": soon + timedelta(days=1)}
    call("post", "bookings/", project="vision", product=WHOLE, count=1, **day)
    call("post", "maintenance-windows/", cluster="sandbox", product=SLICE, message="Fans.", **day)

    tenant, operator = Client(), Client()
    tenant.force_login(User.objects.get(username="tenant"))
    tenant.get(f"/workloads/{notebook['id']}/open/", {"challenge": "0" * 64})
    operator.force_login(User.objects.get(username="operator"))
    sheet = SimpleUploadedFile("projects.csv", b"project,name\nspeech,Speech\n")
    operator.post("/admin/onboarding/", {"file": sheet, "zone": "UTC"})
    form = {"role": "viewer", "group": "vision", "csrfmiddlewaretoken": "token"}
    operator.post("/admin/gpu/grouprole/1/change/", form)

    # One job is moved to a month that is over, so that there is a statement.
    earlier = {at: F(at) - timedelta(days=45) for at in ("started_at", "seen_at", "ended_at")}
    Hold.objects.filter(pk=Hold.objects.exclude(ended_at=None).latest("pk").pk).update(**earlier)
    close_months()

    # What a worker would do in the hours to come, and then a correction that it has yet to see.
    unpack_readings(soon)
    sum_next_period(timezone.now())
    Hold.objects.filter(pk=Hold.objects.earliest("ended_at").pk).update(is_estimated=True)

    # The sandbox's ports will be someone else's by the time that the dump is loaded.
    moved = {"server": "https://k8s.invalid", "ca_certificate": "", "credentials": "cluster-token"}
    call("patch", "clusters/sandbox/", **moved)
    call("patch", "metrics-sources/sandbox/", address="https://metrics.invalid", token="read-token")
    return operator.session.session_key

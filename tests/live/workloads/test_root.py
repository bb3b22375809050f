"""Root on the real API server: a pod starts as root only if it has `hostUsers: false`."""

import base64
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.support.lab import ok
from tests.support.waiting import eventually

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@pytest.fixture
def lab(new_lab):
    lab = new_lab("cpu")
    ok(lab.operator.patch(f"projects/{lab.slug}/", json={"allow_root": True}))
    lab.quota()
    return lab


class OldWebhook(BaseHTTPRequestHandler):
    """One that was built before `hostUsers` existed returns the object without it."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        pod = "/spec" if request["kind"]["kind"] == "Pod" else "/spec/template/spec"
        patch = json.dumps([{"op": "remove", "path": f"{pod}/hostUsers"}]).encode()
        review["response"] = {
            "uid": request["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(patch).decode(),
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(params=["pods", "jobs"])
def old_webhook(request, sandbox, lab):
    certificates = sandbox.certificates()
    server = ThreadingHTTPServer(("127.0.0.1", 0), OldWebhook)
    server.socket = certificates.server_context().wrap_socket(server.socket, server_side=True)
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    rule = {"apiGroups": ["*"], "apiVersions": ["v1"], "operations": ["CREATE"]}
    webhook = {
        "name": "old.example.org",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://127.0.0.1:{server.server_port}/",
            "caBundle": base64.b64encode(certificates.authority.read_bytes()).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
        "rules": [rule | {"resources": [request.param]}],
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": lab.namespace}}
    lab.kube.create(header | {"kind": "MutatingWebhookConfiguration", "webhooks": [webhook]})

    spec = {
        "hostUsers": False,
        "restartPolicy": "Never",
        "containers": [{"name": "a", "image": "a"}],
    }
    probe = {
        "pods": {"apiVersion": "v1", "kind": "Pod", "spec": spec},
        "jobs": {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": spec}}},
    }[request.param] | {"metadata": {"name": "probe", "namespace": lab.namespace}}
    eventually(lambda: lab.kube.find(lab.path("serviceaccounts", "default")))
    eventually(lambda: "hostUsers" not in json.dumps(lab.kube.create(probe, dry_run=True)["spec"]))
    yield
    lab.kube.delete(f"{WEBHOOKS}/{lab.namespace}")
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_root_runs_in_a_user_namespace_under_the_baseline_level(lab):
    lab.run(run_as_root=True, command="sleep 600")
    spec = lab.pod()["spec"]
    assert (spec["hostUsers"], spec["securityContext"]["runAsUser"]) == (False, 0)
    (gate,) = lab.objects("secrets")
    assert spec["volumes"][-1]["secret"]["secretName"] == gate["metadata"]["name"]


@pytest.mark.slow
def test_a_pod_that_has_lost_its_user_namespace_never_starts(lab, old_webhook):
    job = lab.launch(kind="job", run_as_root=True, command="echo started")
    failed = lab.until(job, "failed", "rejected_by_cluster")
    assert "root on the machine" in failed["message"]
    assert lab.everything() == []
    assert "running" not in dict(lab.history(job))
    assert "started" not in lab.api.get(f"workloads/{job['id']}/logs/").text.splitlines()


@pytest.mark.slow
def test_a_namespace_that_forbids_root_says_so(lab):
    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    lab.kube.patch(f"/api/v1/namespaces/{lab.namespace}", {"metadata": {"labels": strict}})
    failed = lab.until(lab.launch(run_as_root=True), "failed", "rejected_by_cluster")
    assert "pod security level forbids root" in failed["message"]

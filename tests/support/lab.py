"""One test's own project on the running portal, driven as a script would drive it."""

import subprocess
import time

import httpx

from tests.support.waiting import eventually

PATHS = {
    "deployments": "/apis/apps/v1",
    "replicasets": "/apis/apps/v1",
    "jobs": "/apis/batch/v1",
    "virtualmachines": "/apis/kubevirt.io/v1",
    "virtualmachineinstances": "/apis/kubevirt.io/v1",
    "pods": "/api/v1",
    "resourceclaims": "/apis/resource.k8s.io/v1",
    "resourceclaimtemplates": "/apis/resource.k8s.io/v1",
}
OTHER_PATHS = {
    "datavolumes": "/apis/cdi.kubevirt.io/v1beta1",
    "networkpolicies": "/apis/networking.k8s.io/v1",
}


def client_for(demo, who):
    headers = {"Authorization": f"Bearer {demo['users'][who]['token']}"}
    return httpx.Client(base_url=f"{demo['url']}/api/v1/", headers=headers, timeout=30)


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


class Lab:
    def __init__(self, demo, kube, slug, product, **project):
        self.demo, self.kube, self.slug, self.product = demo, kube, slug, product
        self.api, self.operator = client_for(demo, "tenant"), client_for(demo, "operator")
        made = ok(
            self.operator.post("projects/", json={"slug": slug, "name": slug, **project}), 201
        )
        self.namespace = made["namespace"]
        ok(self.operator.post(f"projects/{slug}/members/", json={"user": "tenant"}), 201)

    # The portal's side

    def grant(self, count, product=None, **fields):
        body = {"project": self.slug, "product": product or self.product, "count": count, **fields}
        return ok(self.operator.post("grants/", json=body), 201)

    def body(self, name, **fields):
        defaults = {"project": self.slug, "product": self.product, "image": "nvidia/cuda:12.4.1"}
        return {**defaults, "name": name, **fields}

    def post(self, name, **fields):
        return self.api.post("workloads/", json=self.body(name, **fields))

    def launch(self, name="demo", **fields):
        return ok(self.post(name, **fields), 201)

    def run(self, name="demo", **fields):
        return self.until(self.launch(name, **fields), "running")

    def get(self, workload, **query):
        return ok(self.api.get(f"workloads/{workload['id']}/", params=query))

    def act(self, workload, verb, **body):
        return ok(self.api.post(f"workloads/{workload['id']}/{verb}/", json=body), 202)

    def until(self, workload, state, reason=None, timeout=30):
        deadline = time.monotonic() + timeout

        def arrived():
            now = self.get(workload)
            while (now["state"], reason and now["reason"]) != (state, reason):
                left = deadline - time.monotonic()
                assert left > 0, now
                # An earlier release gives no version, and `eventually` polls it.
                assert "version" in now, now
                now = self.get(workload, wait=min(left, 20), version=now["version"])
            return now

        return eventually(arrived, timeout)

    def history(self, workload):
        events = ok(self.api.get(f"workloads/{workload['id']}/events/"))["results"]
        return [(event["state"], event["reason"]) for event in events]

    def log(self, workload, **query):
        response = self.api.get(f"workloads/{workload['id']}/logs/", params=query)
        assert response.status_code == 200, response.text
        return response.text

    def line(self, product=None):
        lines = ok(self.api.get(f"projects/{self.slug}/entitlements/"))["results"]
        return next(line for line in lines if line["product"] == (product or self.product))

    def volume(self, name="data", state="ready", **fields):
        """Make it if there are fields, and wait for a state."""
        if fields:
            ok(self.api.post(f"projects/{self.slug}/volumes/", json={"name": name, **fields}), 201)

        def arrived():
            now = ok(self.api.get(f"projects/{self.slug}/volumes/{name}/"))
            assert now["state"] == state, now
            return now

        return eventually(arrived)

    def upload(self, archive):
        """Send a gzipped tar, and return its id."""
        route, headers = f"projects/{self.slug}/uploads/", {"Content-Type": "application/gzip"}
        return ok(self.api.post(route, content=archive, headers=headers), 201)["id"]

    def upload_objects(self):
        found = self.objects("configmaps") + self.objects("secrets")
        return [obj["metadata"] for obj in found if obj["metadata"]["name"].startswith("upload-")]

    def workloads(self):
        return ok(self.api.get("workloads/", params={"project": self.slug, "page_size": 200}))[
            "results"
        ]

    # The cluster's side

    def path(self, plural, name=""):
        prefix = (PATHS | OTHER_PATHS).get(plural, "/api/v1")
        return f"{prefix}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def objects(self, plural):
        return (self.kube.find(self.path(plural)) or {"items": []})["items"]

    def everything(self):
        return [(kind, obj["metadata"]["name"]) for kind in PATHS for obj in self.objects(kind)]

    def pod(self):
        """The one pod, once it has a node."""
        (pod,) = eventually(lambda: [p for p in self.objects("pods") if p["spec"].get("nodeName")])
        return pod

    def quota(self, name="gpu-portal"):
        """The quota, once it is in force."""

        def in_force():
            quota = self.kube.find(self.path("resourcequotas", name))
            return quota and quota["status"].get("hard") == quota["spec"]["hard"] and quota

        return eventually(in_force)

    def add(self, kind, name, spec):
        metadata = {"name": name, "namespace": self.namespace}
        return self.kube.apply(
            {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}
        )

    def by_hand(self, on=True):
        """Have the simulated kubelet leave this namespace's pods to the test."""
        self.quota()
        annotations = {"sandbox/manual": "true" if on else None}
        path = f"/api/v1/namespaces/{self.namespace}"
        self.kube.patch(path, {"metadata": {"annotations": annotations}})

    def set_status(self, pod, state, ready=False, phase="Running"):
        """Report a container's state as its kubelet would."""
        container = {"name": "workload", "image": "x", "imageID": "x", "restartCount": 0}
        status = {
            "phase": phase,
            "conditions": [{"type": t, "status": str(ready)} for t in ("Ready", "ContainersReady")],
            "containerStatuses": [container | {"state": state, "ready": ready}],
        }
        self.kube.patch(self.path("pods", pod["metadata"]["name"]) + "/status", {"status": status})

    def kubectl(self, *arguments, stdin=None):
        command = [self.demo["kubectl"], "--kubeconfig", self.demo["kubeconfig"]]
        command += ["--namespace", self.namespace, *arguments]
        done = subprocess.run(command, input=stdin, text=True, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def clear_away(self):
        """Give back the GPUs, which all tests share. The database rows stay."""
        for workload in self.workloads():
            self.operator.post(f"workloads/{workload['id']}/release/")
        if self.kube.find(f"/api/v1/namespaces/{self.namespace}"):
            thaw = {"metadata": {"annotations": {"sandbox/manual": None}}}
            self.kube.patch(f"/api/v1/namespaces/{self.namespace}", thaw)
            self.kube.delete(f"{self.path('deployments')}?labelSelector=!gpu-portal/run")
        self.api.close()
        self.operator.close()

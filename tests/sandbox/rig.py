"""A namespace, a one-card node and a DeviceClass that belong to one test."""

import secrets

from portal.sandbox.nodes.hardware import NODES, add_node, add_plugin_node, remove_node
from tests.support.waiting import eventually


class Rig:
    def __init__(self, kube):
        self.kube = kube
        self.name = f"rig-{secrets.token_hex(4)}"
        self._more_nodes = []
        self.model = f"Card {self.name}"
        self.namespace = f"/api/v1/namespaces/{self.name}"
        self.node = f"{NODES}/{self.name}"
        self.claims = f"/apis/resource.k8s.io/v1/namespaces/{self.name}/resourceclaims"
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        add_node(kube, self.name, cards=1, model=self.model, memory_mib=32768)
        model = "device.attributes[device.driver].productName"
        self._device_class = self.create(
            "resource.k8s.io/v1",
            "DeviceClass",
            self.name,
            {"selectors": [{"cel": {"expression": f"{model} == '{self.model}'"}}]},
        )
        request = {
            "deviceClassName": self.name,
            "capacity": {"requests": {"memory": "8192Mi", "cores": "25"}},
        }
        self.create(
            "resource.k8s.io/v1",
            "ResourceClaimTemplate",
            "slice",
            {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}},
        )
        eventually(lambda: kube.find(f"{self.namespace}/serviceaccounts/default"))

    def clear_away(self):
        self.kube.delete(self.namespace)
        self.kube.delete(self.kube.path_of(self._device_class))
        for name in (self.name, *self._more_nodes):
            remove_node(self.kube, name)

    def add_node(self, add=add_plugin_node, *, labels=None, **options):
        """Add a node that has the label `rig`, and return its name."""
        name = f"{self.name}-{len(self._more_nodes)}"
        self._more_nodes.append(name)
        add(self.kube, name, labels={"rig": self.name, **(labels or {})}, **options)
        return name

    def create(self, version, kind, name, spec, **metadata):
        metadata = {"name": name, "namespace": self.name, **metadata}
        return self.kube.create(
            {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
        )

    def pod_spec(self, script, *, gpu=False, restart="Always", image="example/trainer:1"):
        container = {"name": "main", "image": image, "command": ["/bin/sh", "-ec", script]}
        spec = {
            "containers": [container],
            "restartPolicy": restart,
            "nodeSelector": {"kubernetes.io/hostname": self.name},
        }
        if gpu:
            container["resources"] = {"claims": [{"name": "gpu"}]}
            spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "slice"}]
        return spec

    def run(self, script="sleep infinity", *, name="pod", metadata=None, **options):
        """Create a pod and return its path."""
        pod = self.create("v1", "Pod", name, self.pod_spec(script, **options), **metadata or {})
        return self.kube.path_of(pod)

    def start(self, spec, name="pod"):
        return self.kube.path_of(self.create("v1", "Pod", name, spec))

    def pods(self):
        return self.kube.get(f"{self.namespace}/pods")["items"]

    def warnings(self, kind):
        selector = f"type=Warning,involvedObject.kind={kind}"
        events = self.kube.get(f"{self.namespace}/events", fieldSelector=selector)["items"]
        return {event["reason"]: event["message"] for event in events}

    def annotate(self, path, key, value):
        self.kube.patch(path, {"metadata": {"annotations": {key: value}}})

    def phase(self, pod):
        return self.kube.get(pod)["status"]["phase"]

    def container(self, pod):
        return self.kube.get(pod)["status"].get("containerStatuses", [{"state": {}}])[0]

    def reaches(self, pod, phase):
        eventually(lambda: self.phase(pod) == phase)

    def waits_with(self, pod, reason):
        eventually(lambda: self.container(pod)["state"].get("waiting", {}).get("reason") == reason)

    def log(self, pod, **options):
        return self.kube.get(f"{pod}/log", **options)

"""Making the bare cluster's objects, and their rows, in bulk. This needs the portal's settings."""

import copy
import json
import math
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from django.db import connection, transaction

from gpu.actions.catalog.clusters import save_cluster
from gpu.actions.catalog.products import save_product
from gpu.clusterconfig import namespaces, rbac
from gpu.models import (
    Actor,
    Cluster,
    Grant,
    Installation,
    NamespaceStatus,
    Product,
    Project,
    Run,
    Workload,
)
from gpu.rules.catalog.kubeconfigs import parse_credentials
from gpu.rules.kube.api_types import header_of, path_of
from gpu.rules.kube.ownership import RUN_LABEL
from gpu.selectors.quota.snapshots import catalog_of, quota_snapshot_of
from portal.sandbox.nodes import fleet, hardware
from portal.sandbox.nodes.gpus.cards import plugin_labels
from portal.sandbox.processes.ports import LOOPBACK
from portal.sandbox.services.kubeapi import KubeApi
from tests.bench.machines import WHOLE

_IN_A_PROJECT, _ON_A_NODE = 20, 32
_CLIENTS = 8


def grow_namespaces(kubeconfig, size):
    kube, names = KubeApi.from_kubeconfig(kubeconfig), _names(size)
    _apply(kube, [header_of("Namespace") | {"metadata": {"name": name}} for name in names])
    _apply(kube, rbac.external_rbac(names))
    _add_projects(_cluster(kubeconfig, kube.token_for(names[0], rbac.NAME), "external"), size)


def grow_workloads(kubeconfig, original_id, size, kubelet_port):
    """Add copies of a running workload and of its objects, until there are `size`."""
    kube = KubeApi.from_kubeconfig(kubeconfig)
    for obj in rbac.managed_rbac():
        kube.apply(obj)
    cluster = _cluster(kubeconfig, kube.token_for(rbac.NAMESPACE, rbac.NAME), "managed")
    product, before = cluster.products.get(), cluster.projects.count() * _IN_A_PROJECT
    for node in range(math.ceil(before / _ON_A_NODE), math.ceil(size / _ON_A_NODE)):
        _add_node(kube, f"node-{node}", kubelet_port)
    projects = _add_projects(cluster, size // _IN_A_PROJECT)
    _open_projects(kube, projects, product)

    original = _Original(Workload.objects.in_full().get(pk=original_id))

    def make_copy(number):
        project = projects[(number - before) // _IN_A_PROJECT]
        return original.copy(
            kube, f"copy-{number}", project, product, f"node-{number // _ON_A_NODE}"
        )

    with ThreadPoolExecutor(_CLIENTS) as clients:
        workloads, runs = zip(*clients.map(make_copy, range(before, size)), strict=True)
    with transaction.atomic():
        Workload.objects.bulk_create(workloads, batch_size=500)
        Run.objects.bulk_create(runs, batch_size=500)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")


class _Original:
    def __init__(self, workload):
        self._workload = workload
        kube = KubeApi.from_kubeconfig(os.environ["SANDBOX_KUBECONFIG"])
        self._objects, own = [], f"{RUN_LABEL}={workload.run_id}"
        for kind in workload.run.types:
            (found,) = kube.get(path_of(kind, workload.project.namespace), labelSelector=own)[
                "items"
            ]
            kept = ("name", "namespace", "labels", "annotations", "ownerReferences")
            metadata = {key: value for key, value in found["metadata"].items() if key in kept}
            self._objects.append(header_of(kind) | found | {"metadata": metadata})

    def copy(self, kube, name, project, product, node):
        """Create the objects as their controllers would have, and return the unsaved rows."""
        old = self._workload
        workload, run = copy.copy(old), copy.copy(old.run)
        workload.pk, run.pk = uuid.uuid4(), uuid.uuid4()
        workload.name, workload.product, workload.due_at = name, product, None
        workload.run, run.workload = run, workload
        workload.project = run.project = project
        run.log_tail, run.log_marks, run.pod_history = "", {}, {}

        text = json.dumps(self._objects).replace(old.name, name)
        text = text.replace(str(old.run_id), str(run.pk)).replace(old.run.node, node)
        deployment, replica_set, pod = json.loads(text)
        owner = None
        for obj in (deployment, replica_set, pod):
            obj["metadata"]["namespace"] = project.namespace
            if owner:
                obj["metadata"]["ownerReferences"][0]["uid"] = owner["metadata"]["uid"]
            owner = kube.create(obj)
            if obj is deployment:
                run.uids = {"Deployment": owner["metadata"]["uid"]}
        kube.patch(f"{hardware.pod_path(pod)}/status", {"status": pod["status"]})
        return workload, run


def _names(count):
    return [f"bare-{number:03}" for number in range(count)]


def _apply(kube, objects):
    with ThreadPoolExecutor(_CLIENTS) as clients:
        list(clients.map(kube.apply, objects))


@transaction.atomic
def _cluster(kubeconfig, token, quota_mode):
    if cluster := Cluster.objects.filter(slug="bare").first():
        return cluster
    found, system = parse_credentials(Path(kubeconfig).read_text()), Actor.system()
    cluster = Cluster(slug="bare", name="Bare", quota_mode=quota_mode)
    cluster.server, cluster.ca_certificate = found.server, found.ca_certificate
    save_cluster(actor=system, cluster=cluster, credentials=token)
    fields = asdict(Product.objects.get(slug=WHOLE).spec) | {"slug": "bare-whole"}
    save_product(actor=system, product=Product(cluster=cluster, **fields))
    return cluster


@transaction.atomic
def _add_projects(cluster, size):
    names = _names(size)[cluster.projects.count() :]
    projects = Project.objects.bulk_create(
        Project(slug=name, name=name, namespace=name, cluster=cluster) for name in names
    )
    NamespaceStatus.objects.bulk_create(NamespaceStatus(project=each) for each in projects)
    return projects


def _open_projects(kube, projects, product):
    """Give each its grant, namespace, RoleBinding and quota."""
    Grant.objects.bulk_create(
        Grant(project=each, product=product, count=_IN_A_PROJECT) for each in projects
    )
    installation, names = Installation.label(), [each.namespace for each in projects]
    hard = quota_snapshot_of(projects[0], catalog_of(projects[0])).wanted_quota
    _apply(kube, [namespaces.namespace(name, installation) for name in names])
    _apply(kube, [rbac.project_binding(name, rbac.USERNAME) for name in names])
    _apply(kube, [namespaces.quota(name, installation, hard) for name in names])


def _add_node(kube, name, kubelet_port):
    gpus, labels = {fleet.NVIDIA: _ON_A_NODE}, plugin_labels(fleet.A100, _ON_A_NODE)
    hardware.add_plugin_node(kube, name, resources=gpus, labels=labels, wait=False)
    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
    }
    kube.patch(f"{hardware.NODES}/{name}/status", {"status": status})
    kube.patch(f"{hardware.NODES}/{name}", {"spec": {"taints": []}})

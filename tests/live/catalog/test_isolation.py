"""What the portal's own account can do on the real API server, and each project's network."""

from contextlib import closing
from dataclasses import replace

import pytest

from gpu.clusterconfig import namespaces, rbac
from portal.sandbox.services.kubeapi import KubeApi, KubeError
from portal.sandbox.services.kubeconfig import read_kubeconfig
from tests.support.lab import ok
from tests.support.plugins.live import ROOMY_KEY
from tests.support.waiting import eventually

ENFORCE = "pod-security.kubernetes.io/enforce"
CONTAINER = {"name": "a", "image": "a"}


def namespace(name, labels=None):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def deployment(where, **pod):
    pod = {"automountServiceAccountToken": False, "containers": [CONTAINER]} | pod
    labels = {"app": "a"}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "a", "namespace": where},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def refusal(call, *arguments, **options):
    with pytest.raises(KubeError) as refused:
        call(*arguments, **options)
    assert refused.value.status == 403, refused.value
    return refused.value.message


@pytest.fixture(scope="module")
def portal(demo, kube, control_plane):
    token = kube.token_for(rbac.NAMESPACE, rbac.NAME)
    with closing(KubeApi(replace(read_kubeconfig(control_plane.kubeconfig), token=token))) as api:
        yield api


@pytest.mark.parametrize("outside", ["kube-system", "default", rbac.NAMESPACE])
def test_the_account_has_no_rights_outside_its_projects(portal, outside):
    pod = f"/api/v1/namespaces/{outside}/pods/any"

    refusal(portal.create, deployment(outside), dry_run=True)
    refusal(portal.delete, pod)
    refusal(portal.patch, pod, {})
    for part in ("log", "exec", "portforward"):
        refusal(portal.get, f"{pod}/{part}")
    binding = rbac.project_binding(outside, rbac.USERNAME)
    assert "gpu-portal-account" in refusal(portal.create, binding, dry_run=True)


def test_the_account_cannot_widen_its_rights(portal, lab):
    lab.quota()
    own = rbac.project_binding(lab.namespace, rbac.USERNAME)
    other = own | {"metadata": own["metadata"] | {"name": "other"}}
    someone = rbac.project_binding(lab.namespace, "system:serviceaccount:default:default")

    for binding in (
        other,
        other | {"roleRef": own["roleRef"] | {"name": "cluster-admin"}},
        own | {"kind": "ClusterRoleBinding", "metadata": {"name": "other"}},
    ):
        refusal(portal.create, binding, dry_run=True)
    assert "only to itself" in refusal(portal.create, someone, dry_run=True)
    opt_in = {"metadata": {"labels": {"gpu-portal/managed": "true"}}}
    refusal(portal.patch, "/api/v1/namespaces/default", opt_in)
    refusal(portal.patch, f"/api/v1/namespaces/{lab.namespace}", {"metadata": {"labels": None}})


@pytest.mark.parametrize(
    "labels", [{}, {ENFORCE: "privileged"}, {ENFORCE: "baseline", f"{ENFORCE}-version": "v1.0"}]
)
def test_the_account_cannot_make_a_namespace_without_pod_security(portal, labels):
    assert "pod security" in refusal(portal.create, namespace("lax", labels), dry_run=True)


def test_the_account_cannot_reach_a_node_or_a_token_from_a_project(portal, lab):
    lab.quota()
    assert portal.create(deployment(lab.namespace), dry_run=True)
    token = {"sources": [{"serviceAccountToken": {"path": "token"}}]}
    for pod in (
        {"hostPID": True},
        {"volumes": [{"name": "a", "hostPath": {"path": "/"}}]},
        {"initContainers": [CONTAINER | {"name": "b", "securityContext": {"privileged": True}}]},
        {"containers": [CONTAINER | {"securityContext": {"capabilities": {"add": ["BPF"]}}}]},
        {"automountServiceAccountToken": True},
        {"volumes": [{"name": "a", "projected": token}]},
    ):
        said = refusal(portal.create, deployment(lab.namespace, **pod), dry_run=True)
        assert "the portal's pods may not" in said, pod

    annotations = {"kubernetes.io/service-account.name": "default"}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "a", "namespace": lab.namespace, "annotations": annotations},
        "type": "kubernetes.io/service-account-token",
    }
    assert "may not ask for" in refusal(portal.create, secret, dry_run=True)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["managed", "external"])
def test_a_named_namespace_is_used_once_its_administrator_opts_in(new_lab, kube, mode):
    kube.create(namespace(name := f"named-{mode}"))
    lab = new_lab(namespace=name, quota_mode=mode)
    if mode == "external":
        lab.add("ResourceQuota", "platform", {"hard": {ROOMY_KEY: "2"}})
    eventually(lambda: lab.line()["limit"] == 2)
    workload = lab.launch()
    command = f"kubectl label namespace {name} gpu-portal/managed=true"
    eventually(lambda: command in lab.get(workload)["detail"])
    found = lab.objects("resourcequotas") + lab.objects("networkpolicies")
    assert [each["metadata"]["name"] for each in found] == ["platform"] * (mode == "external")

    lab.kubectl(*command.split()[1:])

    lab.until(workload, "running", timeout=60)
    policies = [policy["spec"]["policyTypes"] for policy in lab.objects("networkpolicies")]
    assert policies == ([["Ingress", "Egress"]] if mode == "managed" else [])
    if mode == "managed":
        assert lab.quota()["spec"]["hard"][ROOMY_KEY] == "2"


@pytest.mark.slow
def test_a_project_from_an_earlier_version_gets_its_binding_and_the_clusters_ranges(shaky_lab):
    lab, path = shaky_lab, shaky_lab.path("networkpolicies", "gpu-portal")
    eventually(lambda: lab.quota()["spec"]["hard"][ROOMY_KEY] == "2")
    lab.kube.patch(path, {"spec": {"policyTypes": ["Ingress"], "egress": None}})
    lab.kube.delete(lab.kube.path_of(rbac.project_binding(lab.namespace, rbac.USERNAME)))

    for ranges in (["10.20.0.0/16"], []):
        ok(lab.operator.patch("clusters/proxied/", json={"allowed_private_ranges": ranges}))
        wanted = namespaces.network_rules(ranges)
        eventually(lambda wanted=wanted: lab.kube.get(path)["spec"] == wanted, 60)
    lab.run()

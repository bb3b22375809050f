import re
import shutil
import subprocess
import tomllib

import pytest
import yaml

from gpu.clusterconfig import namespaces, rbac
from portal.sandbox.services.crds import install_crds, minimal_crd
from portal.sandbox.services.kubeapi import KubeApi, KubeError
from portal.sandbox.services.kubeconfig import write_kubeconfig
from tests.deploy.chart import CHART, MOST, address, helm, pods, render
from tests.deploy.compose import ROOT
from tests.support.programs import need
from tests.support.waiting import eventually

EXTERNAL = {"quotaMode": "external", "namespaces": ["team-a", "team-b"]}


def rights(objects):
    """The permanent rights. test_upgrade.py covers those that exist only during an upgrade."""
    return {
        address(obj): {
            key: obj[key] for key in ("rules", "roleRef", "subjects", "spec") if key in obj
        }
        for obj in objects
        if "Role" in obj["kind"] or "AdmissionPolicy" in obj["kind"]
        if "helm.sh/hook" not in obj["metadata"].get("annotations", {})
    }


@pytest.mark.parametrize(
    "values", [{}, MOST, {"rbac": EXTERNAL}], ids=["least", "most", "external"]
)
def test_the_chart_passes_helm_lint(values):
    linted = helm("lint", "--strict", CHART, **values)
    assert linted.returncode == 0, linted.stdout


def test_the_chart_grants_exactly_the_rights_that_the_portal_documents():
    hint = "Run `make chart`."
    assert rights(render().values()) == rights(rbac.managed_rbac()), hint
    external = render(namespace="team-a", rbac=EXTERNAL)
    assert rights(external.values()) == rights(rbac.external_rbac(EXTERNAL["namespaces"])), hint
    assert rights(render(namespace="anywhere", rbac={"create": False}).values()) == {}


def test_the_accounts_policy_follows_the_releases_name():
    rendered = helm("template", "other", CHART).stdout

    assert f"'system:serviceaccount:{rbac.NAMESPACE}:other'" in rendered
    assert rbac.USERNAME not in rendered


def test_the_portals_pods_are_closed_but_for_the_web_servers_port():
    peers = [{"namespaceSelector": {"matchLabels": {"role": "ingress"}}}]
    objects, narrowed = render(), render(networkPolicy={"webFrom": peers})
    closed, web = (objects[f"NetworkPolicy/gpu-portal{end}"]["spec"] for end in ("", "-web"))

    def selected(policy):
        return {
            template["spec"]["containers"][0]["name"]
            for obj in objects.values()
            if (template := obj.get("spec", {}).get("template"))
            if policy["podSelector"]["matchLabels"].items()
            <= template["metadata"]["labels"].items()
        }

    assert (selected(closed), selected(web)) == (set(pods(objects)), {"web"})
    assert (closed["policyTypes"], closed.get("ingress")) == (["Ingress"], None)
    assert web["ingress"] == [{"ports": [{"protocol": "TCP", "port": 8000}]}]
    assert narrowed["NetworkPolicy/gpu-portal-web"]["spec"]["ingress"][0]["from"] == peers


def test_managed_mode_needs_the_namespace_that_project_network_policies_allow():
    (rule,) = namespaces.network_policy("gpu-lab", "any")["spec"]["ingress"]
    (let_in,) = rule["from"][1]["namespaceSelector"]["matchLabels"].values()

    assert helm("template", CHART, namespace=let_in).returncode == 0
    assert f"into the namespace {let_in}." in helm("template", CHART, namespace="other").stderr


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"portalUrl": ""}, "portalUrl"),
        ({"portalUrl": "https://example.org/gpu"}, "portalUrl"),
        ({"image": {"repository": ""}}, "repository"),
        ({"appsDomain": "*.example-apps.org"}, "appsDomain"),
        ({"web": {"replica": 3}}, "replica"),
        ({"beat": {"replicas": 2}}, "replicas"),
        ({"settings": {"SECRET_KEY": "in the open"}}, "SECRET_KEY"),
        ({"rbac": {"quotaMode": "external"}}, "rbac.namespaces"),
    ],
)
def test_wrong_values_are_refused_by_name(values, named):
    refused = helm("template", CHART, **values)
    assert (refused.returncode, named in refused.stderr) == (1, True), refused.stderr


def test_settings_arrive_as_typed():
    typed = {
        "HSTS_SECONDS": 31536000,
        "DEBUG": False,
        "EMAIL_FROM": 'a: "$$(B)',
        "ALLOWED_HOSTS": "x",
    }
    env = pods(render(settings=typed))["web"]["containers"][0]["env"]
    given = {entry["name"]: entry.get("value") for entry in env}

    assert [given[name] for name in typed] == [
        *("31536000", "false", 'a: "$$$$(B)', "$(POD_IP),[$(POD_IP)],x")
    ]


@pytest.mark.parametrize("name", ["gpu-portal", "gpu-portal-apps"])
def test_the_ingress_lets_in_any_upload_and_waits_for_a_silent_stream(name):
    given = render(appsDomain="example-apps.org")[f"Ingress/{name}"]["metadata"]["annotations"]
    assert {key.partition("/")[2]: value for key, value in given.items()} == {
        "proxy-body-size": "0",
        "proxy-request-buffering": "off",
        "proxy-read-timeout": "3600",
    }


def test_each_process_has_probes_and_only_those_that_call_a_cluster_have_a_token():
    objects = render()
    specs = pods(objects)
    probed = {
        n for n, s in specs.items() if {"readinessProbe", "livenessProbe"} <= {*s["containers"][0]}
    }
    tokenless = {n for n, s in specs.items() if s.get("automountServiceAccountToken") is False}
    hook = objects["Job/gpu-portal-migrate"]["metadata"]["annotations"]["helm.sh/hook"]

    assert (probed, tokenless) == ({"web", "worker", "beat", "watcher"}, {"beat", "migrate"})
    # A hook runs before the chart's own account exists.
    assert (hook, specs["migrate"].get("serviceAccountName")) == ("pre-install,pre-upgrade", None)


def test_the_ingress_serves_the_portal_and_every_app():
    ingresses = [obj["spec"] for obj in render(**MOST).values() if obj["kind"] == "Ingress"]
    assert {(spec["rules"][0]["host"], spec["tls"][0]["secretName"]) for spec in ingresses} == {
        ("gpu.example.org", "portal-tls"),
        ("*.example-apps.org", "apps-tls"),
    }


def test_the_charts_version_matches_the_portals():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_alerts_fire_when_they_should():
    promtool = need(shutil.which("promtool"), "Install promtool (Debian: apt install prometheus).")
    rules = CHART / "files/alerts.yaml"
    for check in (["check", "rules", rules], ["test", "rules", ROOT / "tests/deploy/alerts.yaml"]):
        done = subprocess.run([promtool, *check], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_alerts_use_only_metrics_that_the_portal_has(cast, settings):
    import portal.tracing  # noqa: F401

    settings.METRICS_TOKEN = "scrape"
    served = cast.browser().get("/metrics", headers={"Authorization": "Bearer scrape"}).text
    used = re.findall(r"gpu_portal_\w+", (CHART / "files/alerts.yaml").read_text())
    assert {name.removesuffix("_count") for name in used} <= {*re.findall(r"TYPE (\w+)", served)}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["managed", "external"])
def test_a_real_api_server_accepts_the_chart(sandbox, tmp_path, mode):
    """No controller acts on this server, so the hook is only tried: it would never finish."""
    plane = sandbox.bare_cluster()
    kube, strict = plane.api, {"pod-security.kubernetes.io/enforce": "restricted"}
    for name, labels in [(rbac.NAMESPACE, {}), ("charted", strict)]:
        kube.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        )
    monitoring = [("ServiceMonitor", "servicemonitors"), ("PrometheusRule", "prometheusrules")]
    install_crds(kube, *(minimal_crd("monitoring.coreos.com", "v1", *kind) for kind in monitoring))
    values = MOST | {"rbac": {"quotaMode": mode, "namespaces": ["charted"]}}
    server = ("--kubeconfig", plane.kubeconfig)

    installed = helm("install", mode, CHART, "--no-hooks", *server, **values)
    assert installed.returncode == 0, installed.stderr
    assert "Warning" not in installed.stderr
    token = kube.token_for(rbac.NAMESPACE, mode)
    write_kubeconfig(tmp_path / "own", server=plane.server, authority=plane.ca_file, token=token)
    portal = KubeApi.from_kubeconfig(tmp_path / "own")

    def may(path):
        try:
            portal.find(path)
        except KubeError as error:
            return error.status != 403
        return True

    try:
        eventually(lambda: may("/api/v1/namespaces/charted/pods"))
        home = rbac.NAMESPACE if mode == "managed" else "charted"
        leases = f"/apis/coordination.k8s.io/v1/namespaces/{home}/leases"
        eventually(lambda: may(f"{leases}/{rbac.MARKER}"))
        assert (may(f"{leases}/{rbac.MARKER}"), may(f"{leases}/another")) == (True, False)
        assert may("/api/v1/nodes") == may("/api/v1/pods") == (mode == "managed")
        assert not may("/api/v1/namespaces/charted/secrets")

        objects, place = render(**values), {"name": "tried", "namespace": "charted"}
        kube.create(objects["Job/gpu-portal-migrate"] | {"metadata": place}, dry_run=True)
        for account in (rbac.NAME, f"{rbac.NAME}-stop", "default"):
            metadata = place | {"name": account}
            kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        for spec in pods(objects).values():
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": place, "spec": spec}
            kube.create(pod, dry_run=True)
    finally:
        portal.close()
        assert helm("uninstall", mode, *server).returncode == 0

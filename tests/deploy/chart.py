"""The chart, as Helm itself renders it."""

import json
import shutil
import subprocess

import yaml

from gpu.clusterconfig import rbac
from tests.deploy.compose import ROOT
from tests.support.programs import need

CHART = ROOT / "deploy/helm/gpu-portal"
LEAST = {
    "image": {"repository": "images.invalid/gpu-portal"},
    "portalUrl": "https://gpu.example.org",
}
MOST = {
    "appsDomain": "example-apps.org",
    "monitoring": {"serviceMonitor": True, "alerts": True, "labels": {"release": "prometheus"}},
    "image": LEAST["image"] | {"tag": "1", "pullSecrets": ["pull"]},
    "ingress": {"className": "nginx", "tlsSecret": "portal-tls", "appsTlsSecret": "apps-tls"},
    "podAnnotations": {"team": "gpus"},
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
    "extraVolumeMounts": [{"name": "ca", "mountPath": "/etc/ca"}],
}


def helm(*arguments, namespace=rbac.NAMESPACE, **values):
    program = need(shutil.which("helm"), "Install Helm 3 (conda-forge calls it kubernetes-helm).")
    argv = [program, *arguments, "--namespace", namespace]
    argv += [] if arguments[0] == "uninstall" else ["--values", "-"]
    return subprocess.run(argv, input=json.dumps(LEAST | values), capture_output=True, text=True)


def render(**values):
    """By kind and name. A Role's name has its namespace in front."""
    done = helm("template", rbac.NAME, CHART, **values)
    assert done.returncode == 0, done.stderr
    return {address(obj): obj for obj in yaml.safe_load_all(done.stdout) if obj}


def address(obj):
    scope = [obj["metadata"]["namespace"]] if obj["kind"].startswith("Role") else []
    return "/".join([obj["kind"], *scope, obj["metadata"]["name"]])


def pods(objects):
    """Each component's pod spec."""
    templates = (obj.get("spec", {}).get("template") for obj in objects.values())
    return {t["spec"]["containers"][0]["name"]: t["spec"] for t in templates if t}

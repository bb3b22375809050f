"""docs/operating/install.md: the Dockerfile's image, installed by Helm, up to a first launch.

The cluster is a new one, because the chart's policy and roles would replace the shared portal's.
"""

import json
import secrets
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import pytest
import yaml

from gpu.clusterconfig import rbac
from portal.sandbox.processes.ports import LOOPBACK, Ports
from portal.sandbox.processes.probes import http_probe
from portal.sandbox.real_node import oci
from portal.sandbox.real_node.configuration import LABEL
from portal.sandbox.services.certificates import Certificates
from portal.sandbox.stack import Sandbox
from tests.client.program import Program
from tests.deploy.chart import CHART, helm, pods, render
from tests.deploy.compose import ROOT
from tests.deploy.containers import running
from tests.gateway import rig
from tests.gateway.tls_proxy import APPS_DOMAIN, TlsProxy
from tests.node import images, network
from tests.node.lab import WHOLE, add_gpus
from tests.node.portal_image import REPOSITORY, build_image
from tests.support.lab import ok
from tests.support.programs import need
from tests.support.servers.watchers import Link
from tests.support.waiting import eventually

#: The address of the Service `kubernetes`, at which a pod calls the API server.
API_SERVICE = "10.96.0.1"
PASSWORD, METRICS_TOKEN = secrets.token_hex(8), secrets.token_hex(16)
VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
PROCESSES = ("web", "worker", "beat", "watcher")

_PACKED_FILES = """
import importlib.metadata, json
print(json.dumps([str(file) for file in importlib.metadata.files("gpu-portal")]))
"""


class Installation:
    """A cluster with the real node, a database and Redis, and what an operator does to them."""

    def __init__(self, sandbox, proxy, cleanup):
        self.sandbox, self.proxy, self._cleanup = sandbox, proxy, cleanup
        self.values = {
            "image": {"repository": REPOSITORY, "pullPolicy": "Never"},
            "portalUrl": proxy.url,
            "appsDomain": APPS_DOMAIN,
            "settings": {"PRELOADED_REGISTRIES": oci.REGISTRY},
            "nodeSelector": LABEL,
            **{name: {"replicas": 1} for name in ("web", "worker", "watcher")},
        }

    def prepare(self):
        """Start the cluster, and create the namespace and the Secret."""
        folder = self.sandbox.context.directory.folder("secrets")
        Certificates.load_or_create(folder, [LOOPBACK, "localhost", API_SERVICE])
        self.node, self.plane = self.sandbox.real_node(), self.sandbox.cluster()
        add_gpus(self.plane.api)
        # This does kube-proxy's work, which the node has none of.
        self._cleanup.enter_context(network.address(API_SERVICE))
        self._relay(self.plane.server, API_SERVICE, 443)
        keys = subprocess.check_output([sys.executable, "-m", "portal", "keys"], text=True)
        settings = [
            *(line for line in keys.splitlines() if "_PASSWORD=" not in line),
            f"DATABASE_URL={self._relay(self.sandbox.database(), network.INTERNET)}",
            f"REDIS_URL={self._relay(self.sandbox.redis(), network.INTERNET)}",
            f"METRICS_TOKEN={METRICS_TOKEN}",
        ]
        self.kubectl("create", "namespace", rbac.NAMESPACE)
        self.kubectl(
            "label", "namespace", rbac.NAMESPACE, "pod-security.kubernetes.io/enforce=restricted"
        )
        create = ("create", "secret", "generic", "gpu-portal", "--from-env-file=/dev/stdin")
        self.kubectl(*create, input="\n".join(settings))

    def install(self):
        options = ("--kubeconfig", self.plane.kubeconfig, "--wait", "--timeout=5m")
        done = helm("install", rbac.NAME, CHART, *options, **self.values)
        assert (done.returncode, "Warning" in done.stderr) == (0, False), (done.stderr, self.logs())

    def publish(self):
        """Put nginx where the ingress controller would be."""
        self._cleanup.callback((ports := Ports()).release)
        port = ports.reserve()
        forward = self._kubectl("port-forward", f"service/{rbac.NAME}", f"{port}:80")
        self._cleanup.enter_context(running(forward, stdout=subprocess.DEVNULL))
        eventually(http_probe(f"http://{LOOPBACK}:{port}/readyz"))
        self.proxy.start(port)

    def kubectl(self, *arguments, **options):
        return subprocess.check_output(self._kubectl(*arguments), text=True, **options)

    def execute(self, process, *argv):
        command = self._kubectl("exec", f"deployment/{rbac.NAME}-{process}", "--", *argv)
        return subprocess.run(command, capture_output=True, text=True)

    def logs(self):
        every_pod = ("logs", "--selector=app.kubernetes.io/name=gpu-portal", "--tail=200")
        argv = self._kubectl(*every_pod, "--prefix", "--ignore-errors")
        logs = subprocess.run(argv, capture_output=True, text=True).stdout
        return logs + self.kubectl("get", "events", "--field-selector=type=Warning")

    def _kubectl(self, *arguments):
        cluster = ("--kubeconfig", self.plane.kubeconfig, "--namespace", rbac.NAMESPACE)
        return [self.plane.kubectl, *cluster, *arguments]

    def _relay(self, url, address, port=0):
        """Let pods reach a server on loopback. Return its URL as they must write it."""
        server = urlsplit(url)
        link = self._cleanup.enter_context(closing(Link(LOOPBACK, server.port, (address, port))))
        return url.replace(f"{LOOPBACK}:{server.port}", f"{address}:{link.port}")


@contextmanager
def _installation(folder):
    with ExitStack() as cleanup:
        sandbox = cleanup.enter_context(Sandbox(folder / "sandbox", durable=False))
        yield Installation(sandbox, cleanup.enter_context(TlsProxy(folder)), cleanup)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    need(shutil.which("buildah"), "Install buildah (Debian: apt install buildah).")
    folder = tmp_path_factory.mktemp("chart")
    try:
        with _installation(folder) as site:
            # Before the build, in case Helm is missing or refuses the values.
            render(**site.values)
            with ThreadPoolExecutor() as meanwhile:
                building = meanwhile.submit(build_image, folder, VERSION)
                site.prepare()
                site.node.load(building.result())
            site.install()
            site.publish()
            yield site
    finally:
        # pytest would keep these gigabytes for three runs.
        shutil.rmtree(folder, ignore_errors=True)


def test_an_operator_follows_the_manual_to_a_first_launch(site, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", site.proxy.authority)
    url, image = site.proxy.url, site.node.load(images.small())
    created = site.execute(
        *("web", "env", f"DJANGO_SUPERUSER_PASSWORD={PASSWORD}", "gpu-portal", "manage"),
        *("createsuperuser", "--no-input", "--username=ada", "--email=ada@example.org"),
    )
    assert created.returncode == 0, created.stderr
    with rig.client(url) as browser:
        rig.sign_in(browser, "/accounts/login/", "ada", PASSWORD)
        for asset in ("portal/portal.css", "admin/css/base.css"):
            assert browser.get(f"/static/{asset}").status_code == 200
        proof = {"X-CSRFToken": browser.cookies["csrftoken"], "Origin": url}
        issued = browser.post("/api/v1/tokens/", json={"name": "first"}, headers=proof)
        token = ok(issued, 201)["token"]

    with rig.client(f"{url}/api/v1/", token) as api, Program(tmp_path) as cli:

        def add(route, **body):
            return ok(api.post(route, json=body), 201)

        def until(state):
            def arrived():
                now = ok(api.get(f"workloads/{workload['id']}/"))
                assert now["state"] == state, now
                return now

            return eventually(arrived, 90)

        add("clusters/", slug="lab", name="Lab", access="in_cluster", direct_pods=True)
        described = ("slug", "name", "backend", "gpu_model", "memory_mib", "settings")
        product = {name: getattr(WHOLE, name) for name in (*described, "default_cpu")}
        add("products/", cluster="lab", good_for="A first launch.", default_memory="1Gi", **product)
        add("projects/", slug="vision", name="Vision", cluster="lab")
        add("projects/vision/members/", user="ada")
        add("grants/", project="vision", product=WHOLE.slug, count=1)
        command = "echo hello | tee ~/index.html; trap exit TERM; httpd -f -p 8000 -h ~ & wait"
        launch = {"project": "vision", "product": WHOLE.slug, "image": image, "port": 8000}
        workload = add("workloads/", name="first", command=command, **launch)

        assert api.get(until("running")["app_url"]).text == "hello\n"
        cli.environment |= {"GPU_PORTAL_URL": url, "GPU_PORTAL_TOKEN": token}
        assert cli("exec", "-p", "vision", "first", "--", "id", "-u").stdout == "65532\n"
        scraped = api.get(f"{url}/metrics", headers=rig.bearer(METRICS_TOKEN)).text
        assert 'gpu_portal_units_used{product="whole"} 1.0' in scraped
        assert 'gpu_portal_background_silence_seconds{cluster="lab"}' in scraped
        ok(api.post(f"workloads/{workload['id']}/release/"), 202)
        until("released")
        eventually(lambda: api.get(f"workloads/{workload['id']}/logs/").text == "hello\n")

    statuses = "{.items[*].status.containerStatuses[*].restartCount}"
    assert site.kubectl("get", "pods", "-o", f"jsonpath={statuses}") == "0 0 0 0", site.logs()
    assert "Traceback" not in site.logs(), site.logs()


def test_the_pods_are_confined_and_their_probes_can_fail(site):
    for process in PROCESSES:
        status = site.execute(process, "grep", "-E", "^(Uid|CapEff|Seccomp):", "/proc/1/status")
        assert status.stdout.split() == [
            *("Uid:", *4 * ["10001"], "CapEff:", 16 * "0", "Seccomp:", "2")
        ]
    assert "Read-only" in site.execute("web", "sh", "-c", ": > /home/portal/file").stderr

    containers = {name: spec["containers"][0] for name, spec in pods(render()).items()}
    sleep, _ = containers["web"]["lifecycle"]["preStop"]["exec"]["command"]
    assert site.execute("web", sleep, "0").returncode == 0
    for process in ("worker", "beat", "watcher"):
        alive = containers[process]["livenessProbe"]["exec"]["command"]
        assert site.execute(process, *alive).returncode == 0
    for probe in ("readinessProbe", "livenessProbe"):
        check = containers["worker"][probe]["exec"]["command"]
        # This file is dated 1970.
        assert site.execute("worker", "env", "ALIVE_FILE=/etc/pip.conf", *check).returncode == 1


def test_the_image_has_every_template_and_static_file(site):
    packed = set(json.loads(site.execute("web", "python", "-c", _PACKED_FILES).stdout))
    assets = {
        f"portal/{path.relative_to(ROOT)}"
        for folder in ("templates", "static")
        for path in (ROOT / folder).rglob("*.*")
    }

    assert "portal/templates/account/login.html" in assets
    assert assets | {"gpu_portal/py.typed"} <= packed
    packages = {name.split("/")[0] for name in packed if ".dist-info/" not in name}
    assert packages == {"..", "gpu", "gpu_portal", "portal"}

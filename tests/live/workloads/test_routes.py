"""Opening apps through routes, with the rights of a Kube-DC project admin.

The gateway is a stand-in, and each app is a server on loopback. `tests/node` has real containers.
"""

import base64
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from gpu.controllers.workload import routes
from gpu.controllers.workload.reconcile import reconcile
from gpu.models import Cluster
from portal.sandbox.processes.ports import LOOPBACK
from portal.sandbox.serving import LoopbackServer, RequestHandler
from tests.gateway import rig
from tests.support.lab import ok
from tests.support.plugins.live import ROOMY, ROOMY_KEY, add_product
from tests.support.servers.gateway_controller import DOMAIN, GATEWAY_API, GatewayController
from tests.support.servers.kube_dc import kube_dc_cluster
from tests.support.waiting import eventually

BOTH = ["kube_dc", pytest.param("gateway_api", marks=pytest.mark.slow)]
STATUS = "service.nlb.kube-dc.com/route-hostname-status"


@pytest.fixture(scope="module")
def gateway(kube, tmp_path_factory):
    with GatewayController(kube, tmp_path_factory.mktemp("gateway"), LOOPBACK) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def platform(demo, control_plane, live_database):
    with kube_dc_cluster("routed", control_plane, live_database) as platform:
        with live_database():
            add_product(Cluster.objects.get(slug=platform.slug), ROOMY, slug="routed-slice")
        yield platform


@pytest.fixture(scope="module")
def upstream():
    with rig.upstream() as process:
        yield process


@pytest.fixture
def site(platform, gateway, new_lab, upstream):
    with ExitStack() as cleanup:
        lab = platform.new_lab(new_lab, "routed-slice", {ROOMY_KEY: "2"})
        platform.proxy.forbidden.clear()
        yield Site(lab, platform.slug, gateway, upstream, cleanup)
    gateway.answering.set()


class Jupyter(RequestHandler):
    """Asks for the token of the run's Secret, unless `is_open`."""

    site, is_open = None, False

    def respond(self):
        (secret,) = self.site.lab.objects("secrets")
        token = base64.b64decode(secret["data"][".token"]).decode()
        is_allowed = self.is_open or self.headers["Authorization"] == f"token {token}"
        self.reply(200 if is_allowed else 403, b"[]", {})


class Site:
    def __init__(self, lab, cluster, gateway, upstream, cleanup):
        self.lab, self.gateway, self._cleanup = lab, gateway, cleanup
        self.cluster, self._upstream = f"clusters/{cluster}/", upstream
        lab.by_hand()

    def configure(self, kind, **changes):
        ok(self.lab.operator.patch(self.cluster, json=self.gateway.settings(kind) | changes))

    def service(self, name="app", **fields):
        return self.bring_up(self.lab.launch(name, port=self._upstream.port, **fields))

    def notebook(self, is_open=False, **fields):
        server = LoopbackServer(0, type("App", (Jupyter,), {"site": self, "is_open": is_open}))
        server.serve_in_background(poll_interval=0.02)
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)
        fields = {"kind": "notebook", "home": False, "port": server.port} | fields
        return self.bring_up(self.lab.launch("nb", **fields))

    def bring_up(self, workload):
        def placed():
            pods = [pod for pod in self.lab.objects("pods") if pod["spec"].get("nodeName")]
            names = [pod["metadata"]["name"] for pod in pods]
            return [name for name in names if name.startswith(f"{workload['name']}-")]

        rig.put_on_loopback(self.lab.kube, self.lab.path("pods", eventually(placed)[0]))
        return self.lab.until(workload, "running")

    def end(self, workload, verb, state):
        self.lab.act(workload, verb)
        self.lab.by_hand(False)
        self.lab.until(workload, state)
        self.lab.by_hand()

    def script(self, workload, who="tenant"):
        token = who and self.lab.demo["users"][who]["token"]
        return self._cleanup.enter_context(rig.client(workload["app_url"], token))

    def public_host(self, service):
        return urlsplit(eventually(lambda: self.lab.get(service)["public_url"])).hostname

    def told(self, workload, words):
        def says_so():
            message = self.lab.get(workload)["route_message"] or ""
            assert words in message
            return message

        return eventually(says_so)

    def objects(self):
        path = f"{GATEWAY_API}/namespaces/{self.lab.namespace}/httproutes"
        return self.lab.objects("services") + self.lab.kube.get(path)["items"]

    def findings(self, code):
        report = ok(self.lab.operator.get(f"{self.cluster}doctor/"))
        return [finding for finding in report["findings"] if finding["code"] == code]


@pytest.mark.parametrize("kind", BOTH)
def test_a_notebook_opens_for_its_owner_alone_and_its_route_goes_with_it(site, platform, kind):
    site.configure(kind)
    site.gateway.answering.clear()
    notebook = site.notebook()
    site.told(notebook, "The cluster is making its route")
    waiting = site.script(notebook).get("/")
    assert (waiting.status_code, waiting.json()["code"]) == (503, "starting")

    site.gateway.answering.set()
    eventually(lambda: site.script(notebook).get("/").status_code == 200)
    ok(site.lab.operator.post(f"projects/{site.lab.slug}/members/", json={"user": "teammate"}), 201)
    for who, status in {"teammate": 403, "operator": 403, "outsider": 404, None: 401}.items():
        assert site.script(notebook, who).get("/").status_code == status
    (host,) = site.gateway.hosts(site.lab.namespace)
    assert site.gateway.get(host).status_code == 403
    shown = site.lab.get(notebook)
    assert (shown["public_url"], shown["route_message"]) == (None, None)

    site.end(notebook, "release", "released")
    assert site.lab.objects("services") == []
    eventually(lambda: site.objects() == [], 60)
    assert platform.refused() <= {"GET leases", "GET pods/portforward"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BOTH)
def test_a_public_service_answers_anyone_at_an_address_that_lasts(site, kind):
    site.configure(kind)
    service = site.service(public=True)
    host, own = site.public_host(service), service["app_url"].rstrip("/")
    assert site.gateway.get(host, "/hello").json()["target"] == "/hello"
    # The portal's own address for it still asks who is there.
    assert site.script(service, None).get("/").status_code == 401
    assert site.script(service, "outsider").get("/").status_code == 404

    script, sent = site.script(service), {"Origin": own, "Referer": f"{own}/page"}
    seen = eventually(lambda: script.post("/", headers=sent).json().get("headers"))
    assert (seen["host"], seen["origin"]) == (host, f"https://{host}")
    assert (seen["referer"], seen.get("authorization")) == (f"https://{host}/page", None)
    assert script.post("/", headers={"Origin": f"https://{host}"}).status_code == 403
    moved = script.get("/reply", params={"status": 302, "header": f"Location: http://{host}/a?b"})
    assert moved.headers["location"] == f"{own}/a?b"
    token = site.lab.demo["users"]["tenant"]["token"]
    with rig.open_socket(f"{own}/socket", rig.bearer(token) | {"Origin": own}) as socket:
        socket.send("there and back")
        assert socket.recv(30) == "there and back"

    site.end(service, "stop", "stopped")
    assert site.gateway.get(host).status_code == 404
    assert site.lab.get(service)["public_url"] is None
    site.bring_up(site.lab.act(service, "start"))
    assert site.public_host(service) == host
    assert site.gateway.get(host).status_code == 200


@pytest.mark.slow
def test_an_app_that_may_check_no_secret_gets_no_route_and_open_says_what_to_do(site, orm):
    site.configure("kube_dc")
    apps = {"make it public": site.service(), "remove the": site.notebook(command="tensorboard")}
    for remedy, app in apps.items():
        reconcile(app["id"])
        refusal = site.script(app).get("/").json()
        assert refusal["code"] == "port_forward_denied"
        assert remedy in refusal["detail"]
    assert site.objects() == []


@pytest.mark.slow
def test_a_notebook_that_asks_for_no_token_loses_its_route(site, orm):
    site.configure("kube_dc")
    notebook = site.notebook(is_open=True)
    message = site.told(notebook, "It answered a request that had no token")
    reconcile(notebook["id"])
    assert site.objects() == []
    refusal = site.script(notebook).get("/").json()
    assert (refusal["code"], message in refusal["detail"]) == ("route_unavailable", True)
    assert message in [finding["fix"] for finding in site.findings("routes")]


@pytest.mark.slow
def test_a_route_that_cannot_be_tested_is_not_used_and_is_removed_in_time(site, orm, monkeypatch):
    site.configure("kube_dc", route_ca_certificate="")
    notebook = site.notebook()
    site.told(notebook, "is not trusted")
    assert site.script(notebook).get("/").json()["code"] == "starting"

    monkeypatch.setattr(routes, "_TEST_DEADLINE", 0)
    eventually(lambda: reconcile(notebook["id"]) or site.objects() == [])
    site.told(notebook, "could not confirm in time")


@pytest.mark.slow
def test_a_host_name_that_a_tenant_has_written_is_not_followed(site):
    site.configure("kube_dc")
    site.gateway.answering.clear()
    service = site.service(public=True)
    (stored,) = eventually(site.objects)
    path = site.lab.path("services", stored["metadata"]["name"])
    site.lab.kube.patch(path, {"metadata": {"annotations": {STATUS: f"another.{DOMAIN}"}}})
    site.told(service, "is not this Service's")
    assert site.lab.get(service)["public_url"] is None


@pytest.mark.slow
def test_running_apps_follow_the_clusters_settings(site, orm):
    site.configure("gateway_api", route_gateway="infra/misspelt")
    service = site.service(public=True)
    site.told(service, "NoMatchingParent")
    assert site.script(service).get("/").json()["code"] == "route_unavailable"

    site.configure("gateway_api")
    host = site.public_host(service)
    assert site.gateway.get(host).status_code == 200

    # The watcher would take up to a minute to have this looked at.
    site.lab.kube.delete(site.lab.path("services", host.partition(".")[0]))
    reconcile(service["id"])
    eventually(lambda: site.gateway.get(host).status_code == 200)

    site.configure("none")
    eventually(lambda: site.objects() == [] and site.lab.get(service)["public_url"] is None, 60)


@pytest.mark.slow
def test_no_route_is_made_that_the_portal_could_not_delete(site):
    site.configure("kube_dc")
    path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{site.lab.namespace}/roles/admin"
    rules = site.lab.kube.get(path)["rules"]
    fewer = [
        r | {"verbs": ["get", "create"]} if r["resources"] == ["services"] else r for r in rules
    ]
    site.lab.kube.patch(path, {"rules": fewer})
    service = site.service(public=True)
    site.told(service, "may not delete Services")
    assert site.objects() == []
    texts = [finding["text"] for finding in site.findings("routes")]
    assert f"The portal lacks delete on services, in {site.lab.namespace}." in texts
    assert any("no cert-manager Issuer “letsencrypt”" in text for text in texts)

    site.lab.kube.patch(path, {"rules": rules})
    assert site.gateway.get(site.public_host(service)).status_code == 200


@pytest.mark.slow
def test_in_managed_mode_the_gateway_is_let_in_to_that_port_alone(shaky_lab, gateway, upstream):
    with ExitStack() as cleanup:
        site = Site(shaky_lab, "proxied", gateway, upstream, cleanup)
        site.configure("gateway_api")
        cleanup.callback(site.configure, "none")
        service = site.service(public=True)
        assert gateway.get(site.public_host(service)).status_code == 200

        def policies():
            found = shaky_lab.objects("networkpolicies")
            return [each["spec"] for each in found if each["metadata"]["name"] != "gpu-portal"]

        (policy,), selector = policies(), site.objects()[0]["spec"]["selector"]
        assert policy["ingress"] == [{"ports": [{"protocol": "TCP", "port": upstream.port}]}]
        assert policy["podSelector"] == {"matchLabels": selector}

        # Deleted outside the portal, it leaves nothing either.
        shaky_lab.by_hand(False)
        shaky_lab.kube.delete(shaky_lab.path("deployments", "app"))
        shaky_lab.until(service, "released", "removed_outside")
        eventually(lambda: site.objects() + policies() == [], 60)

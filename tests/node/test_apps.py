"""Notebooks, services, shells and logs, on real containers."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from playwright.sync_api import expect

from gpu.kube.apps import kernels_busy
from gpu.models import AuditEvent, Workload
from tests.client.program import Program
from tests.gateway import rig
from tests.gateway.tls_proxy import second_portal_behind_tls
from tests.support.lab import ok
from tests.support.waiting import eventually

MEBIBYTE = bytes(2**20)
SERVE = ["python", "-c", rig.UPSTREAM.read_text(), "0.0.0.0", "8000"]


@pytest.fixture(params=["port-forward", "direct"])
def route(request, demo):
    rig.reach_pods_directly(demo["database_url"], request.param == "direct")
    yield request.param
    rig.reach_pods_directly(demo["database_url"], False)


@pytest.fixture
def portal_url(route, demo, sandbox, tmp_path, monkeypatch):
    """A portal that reaches pods directly is in the cluster, and so it is behind a TLS proxy."""
    if route == "port-forward":
        yield demo["url"]
        return
    with second_portal_behind_tls(sandbox.environment(), tmp_path) as proxy:
        monkeypatch.setenv("SSL_CERT_FILE", proxy.authority)
        yield proxy.url


def token_of(lab, who="tenant"):
    return lab.demo["users"][who]["token"]


def is_busy(notebook):
    workload = Workload.objects.in_full().get(pk=notebook["id"])
    with ThreadPoolExecutor() as worker:
        return worker.submit(kernels_busy, workload).result()


def test_jupyterlab_opens_and_runs_a_cell_and_a_terminal(lab, full_image, portal_url, sign_in, orm):
    launched = lab.until(lab.launch(kind="notebook", image=full_image), "running", timeout=120)
    with rig.client(portal_url, token_of(lab)) as api:
        notebook = ok(api.get(f"/api/v1/workloads/{launched['id']}/"))
    # Chromium does not read SSL_CERT_FILE.
    page = sign_in("tenant", base_url=portal_url, ignore_https_errors=True)
    page.goto(f"/workloads/{notebook['id']}/")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open", exact=True).click()
    jupyter = opened.value
    jupyter.locator(".jp-LauncherCard[data-category=Notebook]").click(timeout=90_000)
    assert jupyter.url.startswith(notebook["app_url"])
    expect(jupyter.get_by_text("| Idle")).to_be_visible(timeout=60_000)

    def run_cell(code):
        jupyter.locator(".jp-Cell .cm-content").last.fill(code)
        jupyter.keyboard.press("Shift+Enter")

    run_cell("import os; print(6 * 7, os.getuid())")
    expect(jupyter.locator(".jp-OutputArea-output")).to_have_text("42 65532")
    eventually(lambda: is_busy(notebook) is False)
    run_cell("import time; time.sleep(600)")
    eventually(lambda: is_busy(notebook))

    jupyter.get_by_role("menuitem", name="File", exact=True).click()
    jupyter.get_by_text("New Launcher", exact=True).click()
    with jupyter.expect_websocket(lambda socket: "terminals" in socket.url):
        jupyter.locator(".jp-LauncherCard", has_text="Terminal").click()
    jupyter.locator(".jp-Terminal").click()

    def answered():
        # The terminal is drawn on a canvas, so its prompt cannot be waited for.
        jupyter.keyboard.type("echo $((6 * 7)) > ~/answer\n")
        return script.get("/files/answer").text == "42\n"

    with rig.client(notebook["app_url"], token_of(lab)) as script:
        eventually(answered)
    assert Workload.objects.get(pk=notebook["id"]).run.active_at


def test_a_notebook_is_closed_to_everyone_else(lab, full_image, sign_in, browser):
    notebook = lab.until(lab.launch(kind="notebook", image=full_image), "running", timeout=120)
    ok(lab.operator.post(f"projects/{lab.slug}/members/", json={"user": "teammate"}), 201)
    address = f"{notebook['app_url']}api/contents"
    for who, status in {"outsider": 404, "teammate": 403}.items():
        assert sign_in(who).goto(address).status == status

    url = f"http://{lab.pod_of(notebook)['status']['podIP']}:8888/api/contents"
    assert "403" in lab.output(f"wget -qO- {url} 2>&1 || true")

    with browser.new_context() as signed_out:
        page = signed_out.new_page()
        page.goto(address)
        page.get_by_label("Username").fill("tenant")
        page.get_by_label("Password").fill(lab.demo["users"]["tenant"]["password"])
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url(address)
        assert '"directory"' in page.content()


def test_a_service_streams_and_takes_a_large_upload(lab, full_image, route):
    service, web = lab.run(image=full_image, command=SERVE, port=8000), lab.demo["pids"]["web"]
    with rig.client(service["app_url"], token_of(lab)) as script:
        with script.stream("GET", "/drip") as stream:
            lines = [line for line in stream.iter_lines() if script.post("/drip").is_success]
        assert lines == ["0", "1", "2"]

        before = rig.resident_mebibytes(web)
        uploaded = script.put("/upload", content=(MEBIBYTE for _ in range(300)))
        assert uploaded.text == hashlib.sha256(300 * MEBIBYTE).hexdigest()
        with script.stream("GET", "/flood?mebibytes=300") as stream:
            for number, _ in enumerate(stream.iter_bytes(2**20)):
                if number % 20 == 0:
                    assert script.get("/").json()["counts"]["flooded"] < number + 100
        assert number == 299
        assert rig.resident_mebibytes(web) < before + 50


def test_a_port_that_has_closed_is_explained(lab, route):
    command = "httpd -p 8000; until [ -e ~/end ]; do sleep 0.1; done; killall httpd; sleep 600"
    service = lab.run(command=command, port=8000, working_dir="/")
    with rig.client(service["app_url"], token_of(lab)) as script:
        assert script.get("/bin/busybox").content.startswith(b"\x7fELF")
        lab.kubectl("exec", lab.pod_of(service)["metadata"]["name"], "--", "sh", "-c", ": > ~/end")
        eventually(lambda: "not_answering" in script.get("/nothing").text)


def test_the_shell_works_in_a_browser_and_follows_its_size(lab, sign_in, orm):
    service = lab.run(command="sleep 600")
    page = sign_in("tenant")
    page.goto(f"/workloads/{service['id']}/")
    page.get_by_role("link", name="Shell").click()
    screen = page.locator(".xterm-rows")
    expect(screen).to_contain_text("$")
    page.keyboard.type("echo $((6 * 7)) $(id -u) é\n")
    expect(screen).to_contain_text("42 65532 é")
    page.keyboard.type("seq 300000; echo $((300 + 1))done\n")
    expect(screen).to_contain_text("301done")

    page.keyboard.type("was=$(stty size); echo $((6 * 8))\n")
    expect(screen).to_contain_text("48")
    page.set_viewport_size({"width": 700, "height": 900})
    page.keyboard.type('while [ "$(stty size)" = "$was" ]; do sleep 0.1; done; exit 3\n')
    expect(page.get_by_role("status")).to_contain_text("exit code 3")
    assert AuditEvent.objects.get(action="workload.shell", project=lab.slug).actor == "tenant"
    assert Workload.objects.get(pk=service["id"]).run.active_at


def test_a_shell_ends_with_the_token_that_opened_it(lab):
    service = lab.run(command="sleep 600")
    processes = partial(lab.kubectl, "exec", lab.pod_of(service)["metadata"]["name"], "--", "ps")
    token = ok(lab.api.post("tokens/", json={"name": "shell"}), 201)
    url = rig.shell_url(lab.demo["url"], service)
    with rig.open_socket(url, rig.bearer(token["token"])) as socket:
        socket.send(b"sleep 777\n")
        eventually(lambda: "sleep 777" in processes())
        lab.api.delete(f"tokens/{token['id']}/")
        (ending,) = [message for message in socket if isinstance(message, str)]
    assert json.loads(ending)["code"] == "not_authenticated"
    eventually(lambda: "sleep 777" not in processes())


def test_run_prints_every_line_of_a_fast_job_once(lab, tmp_path):
    command = "seq 50000; yes same | head -n 50000; sleep 1; printf last; exit 4"
    with Program(tmp_path) as cli:
        cli.use(lab)
        launch = ["run", "--product", lab.product, "--image", lab.image, "--wait"]
        done = cli(*launch, "--", command, status=4)
    numbers = "".join(f"{number}\n" for number in range(1, 50001))
    assert done.stdout == numbers + 50000 * "same\n" + "last"


def test_a_huge_log_is_downloaded_whole_and_otherwise_cut(lab, sign_in):
    # One line of 6 MB, which is about as much as a kubelet keeps before it rotates the log.
    command = "head -c 6000000 /dev/zero | tr '\\0' x; echo; echo end; sleep 600"
    service = lab.run(command=command)
    eventually(lambda: lab.log(service, tail=1) == "end\n")
    assert lab.log(service, whole=True) == 6_000_000 * "x" + "\nend\n"
    assert len(lab.log(service)) == 2**20
    page = sign_in("tenant")
    page.goto(f"/workloads/{service['id']}/")
    expect(page.locator("#log-text")).to_contain_text("end")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download log").click()
    assert download.value.path().stat().st_size == 6_000_005


def test_the_page_shows_a_log_as_it_grows_and_as_text(lab, sign_in):
    command = "echo '<b>one</b>'; until [ -e ~/go ]; do sleep 0.1; done; echo two; sleep 600"
    service = lab.run(command=command)
    page = sign_in("tenant")
    page.goto(f"/workloads/{service['id']}/")
    expect(page.locator("#log-text")).to_have_text("<b>one</b>")
    lab.kubectl("exec", lab.pod_of(service)["metadata"]["name"], "--", "sh", "-c", ": > ~/go")
    expect(page.locator("#log-text")).to_have_text("<b>one</b> two")

"""Clients for workloads' addresses, and a gateway whose pods are servers on loopback."""

import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
from websockets.sync.client import connect

from portal.sandbox.processes.ports import LOOPBACK, Ports
from portal.sandbox.processes.probes import http_probe
from tests.support.waiting import eventually

UPSTREAM = Path(__file__).with_name("upstream.py")
PAGE = {"Accept": "text/html"}


class Loopback(httpx.HTTPTransport):
    """Finds every name under localhost on this machine, as a browser does."""

    def handle_request(self, request):
        assert request.url.host.endswith(("localhost", LOOPBACK)), request.url
        url = request.url.copy_with(host=LOOPBACK)
        sent = httpx.Request(
            request.method,
            url,
            headers=request.headers,
            stream=request.stream,
            extensions=request.extensions | {"sni_hostname": request.url.host},
        )
        return super().handle_request(sent)


def client(url="", token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, transport=Loopback(**options), timeout=30)


def sign_in(browser, url, who, password):
    """Fill in the form that `url` leads to."""
    form = browser.get(url, headers=PAGE, follow_redirects=True)
    fields = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', form.text))
    fields = {name: value.replace("&amp;", "&") for name, value in fields.items()}
    fields |= {"login": who, "password": password}
    headers = PAGE | {"Referer": str(form.url)}
    return browser.post(form.url, data=fields, headers=headers, follow_redirects=True)


def open_socket(url, headers=(), **options):
    parts = urlsplit(url)
    connection = socket.create_connection((LOOPBACK, parts.port))
    address = parts._replace(scheme=parts.scheme.replace("http", "ws")).geturl()
    return connect(address, sock=connection, additional_headers=headers, max_size=None, **options)


def shell_url(portal, workload):
    return socket_url(portal, workload, "shell/")


def socket_url(portal, workload, target):
    return f"{portal}/api/v1/workloads/{workload['id']}/{target}"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def resident_mebibytes(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def reach_pods_directly(database_url, on):
    with psycopg.connect(database_url) as database:
        database.execute("UPDATE gpu_cluster SET direct_pods = %s WHERE slug = 'sandbox'", [on])


@contextmanager
def _serving(argv_for, path, environment_for=lambda url: {}):
    ports = Ports()
    port = ports.reserve()
    url = f"http://{LOOPBACK}:{port}"
    argv = [sys.executable, *argv_for(str(port))]
    with subprocess.Popen(argv, env=os.environ | environment_for(url)) as process:
        try:
            eventually(http_probe(url + path), 60)
            process.url, process.port = url, port
            yield process
        finally:
            process.kill()
            ports.release()


def upstream():
    return _serving(lambda port: [UPSTREAM, LOOPBACK, port], "/")


def second_portal(environment, **settings):
    """Another web process of a running portal."""
    return _serving(
        lambda port: ["-m", "portal", "web", "--port", port],
        "/readyz",
        lambda url: environment | {"PORTAL_URL": url} | settings,
    )


def put_on_loopback(kube, pod_path):
    """Report a pod as ready at this machine's own address, as its kubelet would."""
    container = {"name": "workload", "image": "x", "imageID": "x", "restartCount": 0}
    status = {
        "phase": "Running",
        "podIP": LOOPBACK,
        "podIPs": [{"ip": LOOPBACK}],
        "conditions": [{"type": t, "status": "True"} for t in ("Ready", "ContainersReady")],
        "containerStatuses": [container | {"state": {"running": {}}, "ready": True}],
    }
    kube.patch(f"{pod_path}/status", {"status": status})

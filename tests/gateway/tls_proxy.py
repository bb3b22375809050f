"""nginx in front of a web process, with the configuration that the manual gives."""

import re
import shutil
import socket
from contextlib import ExitStack, contextmanager

from portal.sandbox.processes.ports import LOOPBACK, Ports
from portal.sandbox.services.certificates import Certificates
from tests.deploy.compose import ROOT
from tests.deploy.containers import running
from tests.gateway import rig
from tests.support.programs import need
from tests.support.waiting import eventually

HOST, APPS_DOMAIN = "localhost", "apps.localhost"
#: Uvicorn believes the headers of a proxy at 127.0.0.1. Under Compose or Helm, none is there.
PROXY_ADDRESS = "127.0.0.2"

_FRAME = """
daemon off;
master_process off;
pid {folder}/pid;
events {{}}
http {{
    access_log off;
    proxy_bind {address};
    {temporary_folders}
    {site}
}}
"""


class TlsProxy(ExitStack):
    """Its addresses are known at once, because the portal needs them before it starts."""

    def __init__(self, folder):
        super().__init__()
        self._program = need(shutil.which("nginx"), "Install nginx (Debian: apt install nginx).")
        self._folder, ports = folder, Ports()
        self.callback(ports.release)
        self.port, self.plain_port = ports.reserve(), ports.reserve()
        self.url = f"https://{HOST}:{self.port}"
        self._certificates = Certificates.load_or_create(folder, [HOST, f"*.{APPS_DOMAIN}"])
        #: For SSL_CERT_FILE.
        self.authority = str(self._certificates.authority)

    def start(self, web_port):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = " ".join(f"{kind}_temp_path {self._folder}/{kind};" for kind in kinds)
        site, file = self._site(web_port), self._folder / "nginx.conf"
        file.write_text(
            _FRAME.format(
                folder=self._folder, address=PROXY_ADDRESS, temporary_folders=folders, site=site
            )
        )
        nginx = self.enter_context(running([self._program, "-e", "stderr", "-c", file]))
        eventually(lambda: nginx.poll() is not None or self._is_listening())
        assert nginx.poll() is None, "nginx refused its configuration."

    def _site(self, web_port):
        """The manual's text, with only its addresses and the certificate's files replaced."""
        page = (ROOT / "docs/operating/proxy.md").read_text()
        (site,) = re.findall(r"```nginx\n(.*?)```", page, re.DOTALL)
        for theirs, ours in {
            "listen 80": f"listen {LOOPBACK}:{self.plain_port}",
            "listen 443": f"listen {LOOPBACK}:{self.port}",
            "127.0.0.1:8000;": f"{LOOPBACK}:{web_port};",
            "gpu.example.org": HOST,
            "example-apps.org": APPS_DOMAIN,
            "/etc/ssl/gpu-portal/fullchain.pem": self._certificates.certificate,
            "/etc/ssl/gpu-portal/key.pem": self._certificates.key,
        }.items():
            assert theirs in site, theirs
            site = site.replace(theirs, str(ours))
        return site

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


@contextmanager
def second_portal_behind_tls(environment, folder):
    """Yield the proxy, with the `pid` of the web process behind it."""
    with TlsProxy(folder) as proxy:
        settings = {"PORTAL_URL": proxy.url, "APPS_DOMAIN": APPS_DOMAIN, "TRUSTED_PROXY_COUNT": "1"}
        with rig.second_portal(environment, **settings) as web:
            proxy.start(web.port)
            proxy.pid = web.pid
            yield proxy

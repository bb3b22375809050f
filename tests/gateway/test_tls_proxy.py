"""The portal and its gateway behind nginx, as docs/operating/proxy.md sets it up."""

import hashlib

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from tests.gateway import rig
from tests.gateway.tls_proxy import second_portal_behind_tls
from tests.support.lab import ok
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

CALLER = "127.0.0.3"
MEBIBYTE = bytes(2**20)


@pytest.fixture(scope="module")
def gateway(sandbox, demo, tmp_path_factory):
    """Takes the place of the plain web process in `site`."""
    with (
        second_portal_behind_tls(sandbox.environment(), tmp_path_factory.mktemp("nginx")) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SSL_CERT_FILE", proxy.authority)
        yield proxy


def in_the_clear(gateway, url):
    return str(httpx.URL(url).copy_with(scheme="http", port=gateway.plain_port))


def cookies_for(browser, url):
    return {"Cookie": browser.build_request("GET", url).headers["Cookie"]}


def test_a_browser_signs_in_to_a_notebook_and_gets_its_sockets_and_live_pages(site, gateway):
    notebook = site.run(kind="notebook")
    browser, own = site.anonymous(notebook), notebook["app_url"].rstrip("/")
    address = f"{own}/lab/a%2Fb?x=%20&y"

    typed = in_the_clear(gateway, address)
    arrived = rig.sign_in(browser, typed, "tenant", site.users["tenant"]["password"])
    assert arrived.status_code == 200, arrived.text
    assert (str(arrived.url), arrived.json()["target"]) == (address, "/lab/a%2Fb?x=%20&y")
    assert {step.url.scheme for step in arrived.history} == {"https"}
    assert {cookie.name for cookie in browser.cookies.jar if cookie.secure} >= {
        *("__Host-gpu-portal-pass", "__Host-gpu-portal-secret"),
        *("csrftoken", f"sessionid_{gateway.port}"),
    }
    home = browser.get(in_the_clear(gateway, f"{site.url}/projects/"), follow_redirects=True)
    assert (home.url.scheme, "strict-transport-security" in home.headers) == ("https", True)

    with rig.open_socket(f"{own}/socket", cookies_for(browser, own), origin=own) as socket:
        socket.send(2 * MEBIBYTE)
        assert socket.recv() == 2 * MEBIBYTE
    shell, session = rig.shell_url(site.url, notebook), cookies_for(browser, site.url)
    with rig.open_socket(shell, session, origin=site.url) as socket:
        assert socket.response.status_code == 101
    with pytest.raises(InvalidStatus, match="403"):
        rig.open_socket(shell, session, origin=site.url.replace("https:", "http:"))

    # Each event is a few bytes, which a proxy that buffers would keep to itself.
    with browser.stream("GET", f"{site.url}/projects/{site.lab.slug}/stream/") as stream:
        events = (line for line in stream.iter_lines() if line.startswith("data:"))
        assert next(events)
        site.lab.act(notebook, "stop")
        assert next(events)


def test_a_script_calls_an_endpoint_and_is_never_sent_to_plain_http(site, gateway):
    site.run(endpoint="chat")
    api, route = site.script(), f"{site.url}/api/v1/projects/{site.lab.slug}/endpoints/chat/"
    key = ok(api.post(f"{route}keys/", json={"name": "caller"}), 201)["key"]
    url = ok(api.get(route))["url"]
    host = httpx.URL(url).netloc.decode()

    with rig.client(url, key, local_address=CALLER) as caller:
        claims = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "http"}
        seen = ok(caller.get("/", headers=claims))["headers"]
        forwarded = [seen[f"x-forwarded-{name}"] for name in ("for", "proto", "host")]
        assert (forwarded, seen["host"]) == ([CALLER, "https", host], host)

        # An app that ignores X-Forwarded-Proto takes its own address for an http one.
        for written, received in {
            f"http://{host}/docs/?a": f"https://{host}/docs/?a",
            "http://example.org/": "http://example.org/",
        }.items():
            moved = caller.get("/reply", params={"status": 307, "header": f"Location: {written}"})
            assert moved.headers["location"] == received
        download = f"{site.url}/api/v1/projects/{site.lab.slug}/volumes/data/download/"
        for secure in (f"{url}v1/chat?a=%20", download):
            refused = caller.post(in_the_clear(gateway, secure))
            assert (refused.status_code, refused.headers["location"]) == (308, secure)

        with caller.stream("GET", "/drip") as stream:
            lines = [line for line in stream.iter_lines() if caller.post("/drip").is_success]
        assert lines == ["0", "1", "2"]

        def body():
            yield MEBIBYTE
            eventually(lambda: httpx.get(site.upstream.url).json()["counts"].get("uploaded"))
            yield from 40 * [MEBIBYTE]

        uploaded = caller.put("/upload", content=body())
        assert uploaded.text == hashlib.sha256(41 * MEBIBYTE).hexdigest()

    assert ok(api.get(f"{site.url}/api/v1/products/?page_size=1"))["next"].startswith(site.url)

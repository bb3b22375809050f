"""What the gateway believes of the headers that a proxy in front of it sets."""

import pytest

from gpu.gateway.calls import Call
from gpu.gateway.headers import headers_for_app, needs_https

PEER = "192.0.2.9"


def call(name, *lines):
    headers = [(b"host", b"app.example-apps.org"), *((name, line.encode()) for line in lines)]
    return Call({"type": "http", "path": "/", "headers": headers, "client": (PEER, 1)}, None, None)


@pytest.mark.parametrize(
    ("proxies", "lines", "address"),
    [
        (0, ["192.0.2.1"], PEER),
        (1, [], PEER),
        (1, ["forged, 192.0.2.1"], "192.0.2.1"),
        (2, ["forged, 192.0.2.1", "192.0.2.2"], "192.0.2.1"),
        (2, ["forged"], PEER),
    ],
)
def test_an_app_is_told_the_address_that_a_trusted_proxy_saw(settings, proxies, lines, address):
    settings.ALLAUTH_TRUSTED_PROXY_COUNT = proxies
    assert headers_for_app(call(b"x-forwarded-for", *lines)).getall("x-forwarded-for") == [address]


@pytest.mark.parametrize(
    ("portal", "lines", "is_redirected"),
    [
        ("https", ["http"], True),
        ("https", ["ws"], True),
        ("https", ["wss"], False),
        ("https", ["https, http"], False),
        ("https", [], False),
        ("http", ["http"], False),
    ],
)
def test_only_a_call_that_came_without_tls_is_redirected(settings, portal, lines, is_redirected):
    settings.PORTAL_URL = f"{portal}://gpu.example.org"
    assert needs_https(call(b"x-forwarded-proto", *lines)) is is_redirected

import httpx
import pytest

from tests.client.relay import Relay


@pytest.fixture
def token(demo):
    return demo["users"]["tenant"]["token"]


@pytest.mark.slow
def test_a_token_is_checked_kept_privately_used_and_forgotten(signed_out, demo, lab, token):
    assert "not valid" in signed_out("login", demo["url"], stdin="wrong\n", status=125).stderr
    assert not signed_out.stored.exists()

    assert token not in signed_out("login", demo["url"] + "/", stdin=f"{token}\r\n").stderr
    assert signed_out.stored.stat().st_mode & 0o777 == 0o600
    assert "roomy" in signed_out("products").stdout

    signed_out("logout")
    assert not signed_out.stored.exists()


def test_a_stored_token_goes_to_no_other_address(signed_out, demo, token):
    with Relay(demo["url"]) as home, Relay(demo["url"]) as elsewhere:
        signed_out("login", home.url, stdin=token)
        home.tamper = lambda reply: httpx.Response(307, headers={"Location": elsewhere.url})
        assert "redirects to" in signed_out("products", status=125).stderr

        signed_out.environment["GPU_PORTAL_URL"] = elsewhere.url
        assert "Set GPU_PORTAL_TOKEN too" in signed_out("products", status=125).stderr
        assert elsewhere.requests == []


@pytest.mark.slow
def test_a_link_to_the_next_page_is_followed_at_the_portals_own_address(cli, relay, demo):
    def paged(reply):
        if "cursor" in reply.url.params:
            return httpx.Response(200, json={"results": [{"slug": "last"}], "next": None})
        return httpx.Response(200, json=reply.json() | {"next": f"{demo['url']}/?cursor=x"})

    relay.tamper = paged
    assert cli.json("products")[-1] == {"slug": "last"}


def test_a_damaged_file_is_named(signed_out):
    signed_out.stored.parent.mkdir()
    signed_out.stored.write_text("[]")
    assert "credentials.json is damaged" in signed_out("list", status=125).stderr

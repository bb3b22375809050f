"""A client for the REST API that retries each call until it is answered."""

import itertools
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, TypeVar

import httpx

from tests.chaos.plan import SECRET_START

T = TypeVar("T")
#: Seconds for which a call is repeated.
_PATIENCE = 180
#: With these, a 503 is a refusal: the portal is up, and has done nothing.
_REFUSALS = ("quota_unknown", "cluster_unavailable")
_GZIP = {"Content-Type": "application/gzip"}


@dataclass(frozen=True)
class Answer:
    status: int
    body: Any
    sent: float
    answered: float
    attempts: int

    @property
    def may_have_acted(self) -> bool:
        return self.status < 300 or self.attempts > 1

    @property
    def outcome(self) -> str:
        """`done`, or the refusal's code."""
        if self.status < 300:
            return "done"
        return self.body["code"] if isinstance(self.body, dict) else str(self.status)


class _RoundRobin(httpx.HTTPTransport):
    """Sends each request to the next web process, as a load balancer does."""

    def __init__(self, ports: Sequence[int]) -> None:
        super().__init__()
        self._ports = itertools.cycle(ports)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.url = request.url.copy_with(port=next(self._ports))
        return super().handle_request(request)


class Api:
    def __init__(self, url: str, users: dict[str, dict[str, str]], ports: Sequence[int]) -> None:
        self.url, self._users = url, users
        # A request that timed out could still take effect later, so the timeout is long.
        self._http = httpx.Client(
            base_url=f"{url}/api/v1/",
            timeout=_PATIENCE,
            trust_env=False,
            transport=_RoundRobin(ports),
        )
        # Several users share this client.
        self._http.cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        self._sessions: dict[str, str] = {}
        #: As in `History`.
        self.crashes: list[str] = []
        self.disclosures: list[str] = []

    def close(self) -> None:
        self._http.close()

    def sign_in(self, user: str) -> None:
        """Start a session, with which this user can ask for pages."""
        with httpx.Client(base_url=self.url, timeout=_PATIENCE, trust_env=False) as browser:
            form = browser.get("/accounts/login/").text
            fields = dict(re.findall(r'name="(csrfmiddlewaretoken)" value="(\w+)"', form))
            fields |= {"login": user, "password": self._users[user]["password"]}
            assert browser.post("/accounts/login/", data=fields).is_redirect
            self._sessions[user] = "; ".join(map("=".join, browser.cookies.items()))

    def page(self, path: str, user: str) -> Answer:
        return self._send("GET", self.url + path, {"Cookie": self._sessions[user]})

    def ask(
        self, method: str, path: str, body: object = None, *, user: str = "operator", key: str = ""
    ) -> Answer:
        """Bytes are sent as a gzipped tar, and any other body as JSON."""
        headers = {"Authorization": f"Bearer {self._users[user]['token']}"}
        headers |= {"Idempotency-Key": key} if key else {}
        if isinstance(body, bytes):
            return self._send(method, path, headers | _GZIP, content=body)
        return self._send(method, path, headers, json=body)

    def _send(self, method: str, path: str, headers: dict[str, str], **content: Any) -> Answer:
        sent = time.time()
        for attempt in itertools.count(1):
            try:
                reply = self._http.request(method, path, headers=headers, **content)
            except httpx.TransportError as error:
                trouble = repr(error)
            else:
                if SECRET_START in reply.text:
                    self.disclosures.append(f"{method} {path}")
                is_json = "json" in reply.headers.get("Content-Type", "")
                body = reply.json() if is_json else reply.text
                answer = Answer(reply.status_code, body, sent, time.time(), attempt)
                if answer.status < 500 or answer.outcome in _REFUSALS:
                    return answer
                # A page has no other answer while the database is down.
                if answer.status == 500 and "Cookie" not in headers:
                    self.crashes.append(f"{method} {path}")
                trouble = reply.text
            if time.time() > sent + _PATIENCE:
                break
            time.sleep(0.3)
        raise TimeoutError(f"{method} {path} got no answer in {_PATIENCE} s: {trouble}")

    def must(
        self, method: str, path: str, body: object = None, *, user: str = "operator"
    ) -> Answer:
        answer = self.ask(method, path, body, user=user)
        if answer.status >= 300:
            raise RuntimeError(f"{method} {path} answered {answer.status}: {answer.body}")
        return answer

    def all(self, path: str, user: str = "operator") -> list[Any]:
        results, following = [], f"{path}{'&' if '?' in path else '?'}page_size=200"
        while following:
            page = self.must("GET", following, user=user).body
            results, following = results + page["results"], page["next"]
        return results


def pick(among: Sequence[T], draw: float) -> T:
    return among[int(draw * 10**6) % len(among)]

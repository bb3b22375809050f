"""An HTTP relay in front of the real portal, which loses, delays or replaces its replies."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

_PASSED_ON = ("authorization", "content-type", "idempotency-key")


class Relay(ThreadingHTTPServer):
    def __init__(self, portal):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.portal = httpx.Client(base_url=portal, timeout=30)
        self.requests = []
        #: Gets each of the portal's replies, and returns the one to send, or None to hang up.
        self.tamper = lambda reply: reply

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
        self.portal.close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {k: v for k, v in self.headers.items() if k.lower() in _PASSED_ON}
        with self.server.portal.stream(
            self.command, self.path, content=body, headers=headers
        ) as reply:
            if reply.headers["content-type"] != "text/event-stream":
                reply.read()
            if (reply := self.server.tamper(reply)) is not None:
                self._pass_on(reply)

    def _pass_on(self, reply):
        self.send_response(reply.status_code)
        for name in {"content-type", "location"} & set(reply.headers):
            self.send_header(name, reply.headers[name])
        if reply.is_closed:
            self.send_header("Content-Length", str(len(reply.content)))
        self.end_headers()
        whole = reply.is_closed
        for chunk in reply.iter_bytes():
            # An outage cuts a stream that is open.
            if not whole and self.server.tamper(reply) is not reply:
                return
            self.wfile.write(chunk)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *arguments):
        """Keep the tests' output clean."""

"""A real SMTP server and a real HTTP receiver on loopback, each of which can be made to fail."""

import asyncio
import email
import email.policy
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from standardwebhooks import Webhook


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class MailServer:
    def __init__(self):
        self.port, self.mails = free_port(), []
        #: What it answers to RCPT, by address.
        self.answers = {}
        self.hanging, self.hung = False, 0
        self._controller = None

    def start(self, **options):
        self._controller = Controller(
            self, hostname="127.0.0.1", port=self.port, ready_timeout=30, **options
        )
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
        self._controller = None

    async def handle_EHLO(self, server, session, envelope, hostname, responses):  # noqa: N802
        session.host_name = hostname
        self.hung += self.hanging
        while self.hanging:
            await asyncio.sleep(0.02)
        return responses

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address not in self.answers:
            envelope.rcpt_tos.append(address)
        return self.answers.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"


class Receiver:
    def __init__(self):
        self.port, self.requests = free_port(), []
        self.origin = f"http://127.0.0.1:{self.port}"
        #: By path: a status, an address to redirect to, or "trickle" for an endless answer.
        self.answers = {}
        self._server, self._stopping = None, threading.Event()

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.requests.append((self.path, dict(self.headers), body))
                answer = receiver.answers.get(self.path, 204)
                if answer == "trickle":
                    with suppress(OSError):
                        self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                        while not receiver._stopping.wait(0.05):
                            self.wfile.write(b"z")
                    return
                self.send_response(answer if isinstance(answer, int) else 307)
                self.send_header("Location", str(answer))
                self.end_headers()

            def log_message(self, *args):
                pass

        self._stopping.clear()
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._stopping.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        self._server = None

    def verified(self, secret, path="/"):
        """The payloads, as the reference library gives them once it has checked the signature."""
        mine = [(body, headers) for at, headers, body in self.requests if at == path]
        return [Webhook(secret).verify(body, headers) for body, headers in mine]

"""A tenant's app: `python upstream.py ADDRESS PORT`. It runs on loopback, and in a real pod."""

import asyncio
import hashlib
import sys

from tornado import web, websocket

MEBIBYTE = 2**20
counts = {"flooded": 0, "closed": []}
proceed = asyncio.Semaphore(0)


class Echo(web.RequestHandler):
    def get(self):
        self.write(
            {
                "target": self.request.uri,
                "headers": {name.lower(): value for name, value in self.request.headers.items()},
                "peer": self.request.connection.stream.socket.getpeername()[1],
                "counts": counts,
            }
        )

    post = get


class Reply(web.RequestHandler):
    """Answers as the query says."""

    def get(self):
        self.set_status(int(self.get_argument("status", "200")))
        for header in self.get_arguments("header"):
            self.add_header(*header.split(": ", 1))


class Drip(web.RequestHandler):
    """Sends each line only when it is told to."""

    async def get(self):
        for number in range(3):
            self.write(f"{number}\n")
            await self.flush()
            await proceed.acquire()

    def post(self):
        proceed.release()

    def delete(self):
        self.write("half")
        self.flush().add_done_callback(lambda _: self.request.connection.close())
        return asyncio.Future()


class Flood(web.RequestHandler):
    async def get(self):
        for _ in range(int(self.get_argument("mebibytes"))):
            self.write(bytes(MEBIBYTE))
            await self.flush()
            counts["flooded"] += 1


@web.stream_request_body
class Upload(web.RequestHandler):
    def prepare(self):
        self.digest, counts["uploaded"] = hashlib.sha256(), 0

    def data_received(self, chunk):
        self.digest.update(chunk)
        counts["uploaded"] += len(chunk)

    def put(self):
        self.write(self.digest.hexdigest())


class Socket(websocket.WebSocketHandler):
    def select_subprotocol(self, subprotocols):
        return subprotocols[-1] if subprotocols else None

    def on_message(self, message):
        if message == "close":
            self.close(4001, "as asked")
        else:
            self.write_message(message, binary=isinstance(message, bytes))

    def on_close(self):
        counts["closed"].append(self.close_code)


class Kernels(web.RequestHandler):
    answer = b"[]"

    def get(self):
        self.write(Kernels.answer)

    def put(self):
        Kernels.answer = self.request.body


async def main(address, port):
    routes = [Reply, Drip, Flood, Upload, Socket]
    app = web.Application(
        [
            *((f"/{route.__name__.lower()}", route) for route in routes),
            ("/api/kernels", Kernels),
            ("/.*", Echo),
        ]
    )
    app.listen(int(port), address, max_body_size=2**40)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

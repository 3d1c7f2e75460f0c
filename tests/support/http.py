"""Local HTTP servers: one that plays a scheduler's replies, and ones that take notices."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    """`answer` gives a status and a body, and perhaps headers."""

    def __init__(self, answer=None, tls=None):
        self.requests = []
        if answer:
            self.answer = answer
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, self.headers, body, time.monotonic())
                outer.requests.append(request)
                status, reply, *more = outer.answer(request)
                reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                with suppress(ConnectionError):
                    self.send_response(status)
                    for name, value in {"Content-Length": len(reply), **dict(*more)}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(reply)

            do_GET = do_POST = respond

            def log_message(self, *_):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 256

        self._server = Listener(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Replies(Server):
    """Answers by path, from a dict that a test may change."""

    def __init__(self, replies, tls=None):
        self.replies = replies
        super().__init__(tls=tls)

    def answer(self, request):
        reply = self.replies.get(request.path, (404, b"Unable find requested URL."))
        reply = reply() if callable(reply) else reply
        return reply if isinstance(reply, tuple) else (200, reply)


class Webhook(Server):
    def __init__(self):
        self.notices = []
        # While this is set, it gives the answer and nothing is taken.
        self.trouble = None
        super().__init__()

    def answer(self, request):
        if trouble := self.trouble:
            return trouble(request) if callable(trouble) else trouble
        self.notices.append(request.json)
        return 200, b""

    def told(self, kind=None):
        """Each notice once, as a receiver that honours ids would see them."""
        return [
            notice for notice in {each["id"]: each for each in self.notices}.values() if kind in (None, notice["kind"])
        ]

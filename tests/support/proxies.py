"""Proxies on loopback. Each takes every tunnel to one local server, whatever name it is asked for."""

import select
import socket
import threading
from base64 import b64decode
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer


class Tunnels(ThreadingTCPServer):
    """`asked` holds each tunnel's HOST:PORT. With a `login`, which is USER:PASSWORD, any other is refused."""

    daemon_threads = True

    def __init__(self, scheme, server, login="", tls=None):
        super().__init__(("127.0.0.1", 0), _Socks if scheme == "socks5" else _Connect)
        if scheme == "https":
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.target, self.login, self.asked = int(server.url.rpartition(":")[2]), login, []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Tunnel(StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            if target := self.greet():
                self.server.asked.append(target)
                self.relay()

    def relay(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as far:
            other = {self.request: far, far: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


class _Connect(_Tunnel):
    def greet(self):
        first, *lines = (line.decode().strip() for line in iter(self.rfile.readline, b"\r\n"))
        headers = dict(line.split(": ", 1) for line in lines)
        assert "Authorization" not in headers
        is_let_in = b64decode(headers.get("Proxy-Authorization", "Basic ")[6:]).decode() == self.server.login
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" if is_let_in else b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        return is_let_in and first.split()[1]


class _Socks(_Tunnel):
    def counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def greet(self):
        self.rfile.read(1)
        self.counted()
        self.wfile.write(b"\5\2" if self.server.login else b"\5\0")
        if self.server.login:
            self.rfile.read(1)
            is_let_in = (self.counted() + b":" + self.counted()).decode() == self.server.login
            self.wfile.write(b"\1\0" if is_let_in else b"\1\1")
            if not is_let_in:
                return None
        is_name = self.rfile.read(4)[3] == 3
        host = self.counted().decode() if is_name else socket.inet_ntoa(self.rfile.read(4))
        port = int.from_bytes(self.rfile.read(2))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        return f"{host}:{port}"

"""Real NATS and Redis: the installed programs or, failing that, containers."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress

import pytest

from tests.support.processes import accepts, free_port, wait_until

_HOW = "Install them with: sudo apt-get install nats-server redis-server"


def find_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")


class Program:
    def __init__(self, command, port):
        self._command, self.port = [*map(str, command)], port
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(lambda: accepts(self.port), self._command[0])

    def kill(self):
        self.process.kill()
        self.process.wait()

    close = kill


class Container:
    def __init__(self, image, command, folder, ports):
        from testcontainers.core.container import DockerContainer

        self.port = ports[0]
        try:
            container = DockerContainer(image, command=[*map(str, command)], user=f"{os.getuid()}:{os.getgid()}")
            # The same ports and paths inside as outside, so that a test need not know which it has.
            self._container = container.with_volume_mapping(str(folder), str(folder), "rw")
            container.ports = {str(port): ("127.0.0.1", port) for port in ports}
            container.start()
        except Exception as error:
            pytest.fail(f"No nats-server or redis-server is installed, and Docker fails ({error}). {_HOW}")
        self._await()

    def _await(self):
        # Docker's proxy accepts before the server does, and then hangs up.
        def answers():
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1) as probe:
                probe.sendall(b"PING\r\n")
                return probe.recv(1)

        wait_until(answers, "the container")

    def start(self):
        self._container.get_wrapped_container().start()
        self._await()

    def kill(self):
        with suppress(Exception):
            self._container.get_wrapped_container().kill()
            self._container.get_wrapped_container().wait()

    def close(self):
        self._container.stop()


def _installed(name):
    return None if os.getenv("SCHEDWATCH_TEST_CONTAINERS") else find_program(name)


def start_nats(folder, *options):
    port = free_port()
    options = ["-js", "-sd", folder, "-p", port, *options]
    if program := _installed("nats-server"):
        server = Program([program, *options, "-a", "127.0.0.1"], port)
    else:
        server = Container(os.getenv("NATS_IMAGE", "nats:2.10"), options, folder, [port])
    server.url = f"nats://127.0.0.1:{port}"

    def wipe():
        server.kill()
        shutil.rmtree(folder / "jetstream")
        server.start()

    server.wipe = wipe
    return server


def start_redis(folder, *options, tls_port=None):
    port = free_port()
    options = [
        "--dir",
        folder,
        "--port",
        port,
        "--appendonly",
        "yes",
        "--save",
        "",
        "--tls-port",
        tls_port or 0,
        *options,
    ]
    if program := _installed("redis-server"):
        server = Program([program, *options, "--bind", "127.0.0.1"], port)
    else:
        ports = [port, tls_port] if tls_port else [port]
        server = Container(os.getenv("REDIS_IMAGE", "redis:7"), [*options, "--protected-mode", "no"], folder, ports)
    server.url = f"redis://127.0.0.1:{port}/0"

    def back_up():
        """Copies its append-only files, and gives the function that restores them."""
        files = folder / "appendonlydir"
        copy = {file: file.read_bytes() for file in files.iterdir()}

        def restore():
            server.kill()
            for file, content in copy.items():
                file.write_bytes(content)
            server.start()

        return restore

    server.back_up = back_up
    return server

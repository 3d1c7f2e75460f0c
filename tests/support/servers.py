"""Real NATS and Redis: the installed programs or, failing that, containers."""

import os
import shutil
import subprocess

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
    def __init__(self, image, command, port):
        from testcontainers.core.container import DockerContainer

        # A fixed port on the host, so that it stays the same across a restart.
        self.port = free_port()
        try:
            self._container = DockerContainer(image, command=command).with_bind_ports(port, ("127.0.0.1", self.port))
            self._container.start()
        except Exception as error:
            pytest.fail(f"No nats-server or redis-server is installed, and Docker fails ({error}). {_HOW}")
        wait_until(lambda: accepts(self.port), image)

    def start(self):
        self._container.get_wrapped_container().start()
        wait_until(lambda: accepts(self.port), "the container")

    def kill(self):
        self._container.get_wrapped_container().kill()

    def close(self):
        self._container.stop()


def _installed(name):
    return None if os.getenv("SCHEDWATCH_TEST_CONTAINERS") else find_program(name)


def start_nats(folder, *options):
    if program := _installed("nats-server"):
        port = free_port()
        server = Program([program, "-js", "-sd", folder, "-a", "127.0.0.1", "-p", port, *options], port)
    else:
        server = Container(os.getenv("NATS_IMAGE", "nats:2.10"), ["-js", "-sd", "/data", *options], 4222)
    server.url = f"nats://127.0.0.1:{server.port}"
    return server


def start_redis(folder, *options):
    options = ("--appendonly", "yes", "--save", "", *options)
    if program := _installed("redis-server"):
        port = free_port()
        server = Program([program, "--dir", folder, "--bind", "127.0.0.1", "--port", port, *options], port)
    else:
        server = Container(os.getenv("REDIS_IMAGE", "redis:7"), [*options, "--protected-mode", "no"], 6379)
    server.url = f"redis://127.0.0.1:{server.port}/0"
    return server

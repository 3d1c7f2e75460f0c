"""Configurations for whole watchers, and ways to follow them."""

import asyncio
import json

import nats

from tests.support.processes import schedwatch, wait_until

TIMERS = """
[detect]
resolve_after = "1s"
cooldown = "0s"
worker_health.after = "0s"
pend_stall.enabled = false
"""
LISTEN = 'listen = "127.0.0.1:0"\n'
JOBS = "/slurm/v0.0.45/jobs"


def cluster(server, name="alpha", poll="200ms"):
    return f'[[cluster]]\nname = "{name}"\nscheduler = "slurm"\nurl = "{server.url}"\npoll = "{poll}"\n'


def receiver(webhook):
    return f'[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{webhook.url}"\n'


def told(webhook):
    return [(notice["scenario"], notice["kind"]) for notice in webhook.notices]


def answer(*arguments):
    return json.loads(schedwatch(*arguments, "--json").stdout)


def polls(server, count):
    wanted = sum(request.path == JOBS for request in server.requests) + count
    wait_until(lambda: sum(request.path == JOBS for request in server.requests) >= wanted, "more polls")


def on_jetstream(url, act):
    async def connected():
        async with await nats.connect(url) as client:
            return await act(client.jetstream())

    return asyncio.run(connected())

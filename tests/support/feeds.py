"""Feed lines, as a pushing scheduler would write them."""

import json
from datetime import UTC, datetime, timedelta

from schedwatch.replay.recording import FeedFile, read_recording
from tests.support.world import START


def now(offset=0):
    """The `second` of a line that is written now. A live feed's lines must be recent."""
    return (datetime.now(UTC) - START).total_seconds() + offset


def stamp(second):
    return (START + timedelta(seconds=second)).isoformat().replace("+00:00", "Z")


def line(second, **content):
    return json.dumps({"at": stamp(second), **content}) + "\n"


def worker(name="w1", state="up", **fields):
    return {"name": name, "state": state, "queues": ["normal"], "capacity": {"cpu": 22, "memory": 20684476416}} | fields


def opening(second=0, nodes=None, jobs=()):
    return line(second, full=True, nodes=nodes or [worker()], queues=[{"name": "normal"}], jobs=list(jobs))


def pending(job_id, cpu=4, **fields):
    return {"id": job_id, "state": "pending", "queue": "normal", "user": "ada", "request": {"cpu": cpu}} | fields


def running(job_id, cpu=4, node="w1"):
    return {"id": job_id, "state": "running", "placement": {node: {"cpu": cpu}}}


def read(path):
    problems = []
    return [line.observation.merged() for line in read_recording(FeedFile(path, problems.append), "alpha")], problems


def overcommit_story(start=0):
    """400 sessions, ten seconds apart and mostly idle, with a resync in the middle."""
    tasks = [f"16[{index}]" for index in range(5)]
    placed = [pending(task) | running(task) for task in tasks]
    events = {
        1: opening(start),
        40: line(
            start + 390, jobs=[pending(task, pending_reason={"main_reason_name": "no_resource"}) for task in tasks]
        ),
        41: line(start + 400, jobs=[running(task) for task in tasks]),
        200: line(start + 1990, nodes=[{"name": "w1", "state": "starting"}]),
        201: line(start + 2000, jobs=placed),
        202: opening(start + 2010, jobs=placed),
        300: line(start + 2990, jobs=[pending("17", 6) | running("17", 6)]),
        320: line(start + 3190, jobs=[{"id": "17", "state": "failed", "exit_code": 1}]),
    }
    return "".join(events.get(number) or line(start + (number - 1) * 10) for number in range(1, 401))

"""Prints one observation of a made-up cluster as a feed line. Swap the made-up parts for your scheduler's."""

import json
from datetime import UTC, datetime, timedelta

now = datetime.now(UTC)
long_ago = (now - timedelta(hours=3)).isoformat()


def node(name, reason=""):
    state = "drained" if reason else "up"
    return {"name": name, "state": state, "reason": reason, "queues": ["gpu"], "capacity": {"cpu": 32, "gpu": 4}}


def job(job_id, user, gpus, host=None):
    request = {"cpu": 4 * gpus, "gpu": gpus}
    record = {"id": job_id, "user": user, "queue": "gpu", "request": request, "submitted_at": long_ago}
    if host:
        return record | {"state": "running", "placement": {host: request}}
    return record | {"state": "pending", "pending_reason": {"main_reason_name": "no_resource"}}


nodes = [node("gpu1"), node("gpu2"), node("gpu3", "Xid 79"), node("gpu4", "Xid 79")]
jobs = [job("101", "user1", 4, "gpu1"), job("102", "user2", 3, "gpu2"), job("103", "user1", 2), job("104", "user3", 4)]
print(json.dumps({"at": now.isoformat(), "full": True, "nodes": nodes, "queues": [{"name": "gpu"}], "jobs": jobs}))

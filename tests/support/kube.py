"""Kubernetes objects, and an API server's paged lists over them."""

import json
from urllib.parse import parse_qs, urlsplit

from tests.support.http import Server


def node(name, ready="True", cpu="8", labels=None, since=None, message="", **spec):
    room = {"cpu": cpu, "memory": "32Gi", "pods": "110"}
    state = {"type": "Ready", "status": ready, "message": message} | ({"lastTransitionTime": since} if since else {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
        "status": {"capacity": room, "allocatable": dict(room), "conditions": [state]},
    }


def container(cpu, name="main", **more):
    secret = [{"name": "PASSWORD", "value": "hunter2"}]
    return {"name": name, "image": "none", "env": secret, "resources": {"requests": {"cpu": cpu}}} | more


def pod(name, cpu="1", namespace="default", status=None, created=None, **spec):
    metadata = {"name": name, "namespace": namespace} | ({"creationTimestamp": created} if created else {})
    body = {"containers": [container(cpu)], "restartPolicy": "Never"} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": body} | (
        {"status": status} if status else {}
    )


def unschedulable(message):
    return {
        "phase": "Pending",
        "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}],
    }


def failed(at, code=1, reason="Error"):
    ended = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": at}}
    return {
        "phase": "Failed",
        "containerStatuses": [
            {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0, "state": ended}
        ],
    }


def kubeconfig(cluster, plugin):
    return json.dumps(
        {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": cluster}],
            "users": [{"name": "u", "user": {"exec": plugin}}],
        }
    )


class ApiServer(Server):
    def __init__(self, nodes=(), pods=()):
        self.objects = {"/api/v1/nodes": list(nodes), "/api/v1/pods": list(pods)}
        # So many requests for a later page are told that their token has expired.
        self.expiries = 0
        super().__init__()

    def answer(self, request):
        url = urlsplit(request.path)
        if url.path == "/version":
            return 200, {"gitVersion": "v1.34.0"}
        if url.path not in self.objects:
            return 404, {"kind": "Status"}
        query = {key: value for key, (value,) in parse_qs(url.query).items()}
        start = int(query.get("continue", 0))
        if start and self.expiries:
            self.expiries -= 1
            return 410, {"kind": "Status", "reason": "Expired"}
        items, end = self.objects[url.path], start + int(query["limit"])
        if "fieldSelector" in query:
            items = [item for item in items if f"status.phase!={item['status']['phase']}" not in query["fieldSelector"]]
        page = {"metadata": {"continue": str(end)} if end < len(items) else {}, "items": items[start:end]}
        return 200, json.dumps(page, separators=(",", ":")).encode()

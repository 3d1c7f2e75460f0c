"""Kubernetes objects, and an API server's paged lists and watches over them."""

import json
import re
import threading
from collections import defaultdict
from urllib.parse import parse_qs, urlsplit

import msgspec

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


def _versioned(item, version):
    return item | {"metadata": item.get("metadata", {}) | {"resourceVersion": str(version)}}


def _is_selected(item, query):
    return item is not None and f"status.phase!={item.get('status', {}).get('phase')}" not in query.get(
        "fieldSelector", ""
    )


class ApiServer(Server):
    """To change the cluster, put another list in `objects`."""

    def __init__(self, nodes=(), pods=(), others=None):
        self.objects = {"/api/v1/nodes": list(nodes), "/api/v1/pods": list(pods)} | (others or {})
        # By path, answers that take the place of a list.
        self.fixed = {}
        # So many requests for a later page are told that their token has expired.
        self.expiries = 0
        # Takes the lines that a watch should give, and gives the answer.
        self.answer_watch = lambda lines: (200, b"".join(lines))
        # If set, the version at which the cache for watches has stopped.
        self.cached_version = None
        self.version, self._lock = 1, threading.Lock()
        # By path: the list that was last stored, its objects with their versions, and each change.
        self._shown, self._stored = {}, defaultdict(dict)
        self._listed, self._history = {}, defaultdict(list)
        super().__init__()

    @property
    def lists(self):
        """The paths of the lists that were begun, without those that only ask for the version."""
        paths = [request.path for request in self.requests]
        begun = (path.partition("?")[0] for path in paths if not re.search(r"watch=|continue=|limit=1\b", path))
        return [path for path in begun if path in self.objects]

    def store(self):
        with self._lock:
            for path, items in self.objects.items():
                if self._shown.get(path) is not items:
                    self._store(path, items)

    def _store(self, path, items):
        stored = self._stored[path]
        now = {(item["metadata"].get("namespace"), item["metadata"]["name"]): item for item in items}
        for key in [*now, *(stored.keys() - now.keys())]:
            old, new = stored.get(key, (None,))[0], now.get(key)
            if old is not new and old != new:
                self.version += 1
                self._history[path].append((self.version, old, new))
                stored[key] = new, self.version
        self._shown[path], self._stored[path] = items, {key: stored[key] for key in now}
        self._listed[path] = list(self._stored[path].values())

    def answer(self, request):
        url = urlsplit(request.path)
        if url.path == "/version":
            return 200, {"gitVersion": "v1.34.0"}
        if url.path in self.fixed:
            return self.fixed[url.path]
        if url.path not in self.objects:
            return 404, {"kind": "Status"}
        self.store()
        query = {key: value for key, (value,) in parse_qs(url.query).items()}
        if "watch" in query:
            return self.answer_watch([msgspec.json.encode(event) + b"\n" for event in self._events(url.path, query)])
        if query.get("resourceVersion") == "0":
            return 200, {"metadata": {"resourceVersion": str(self.cached_version or self.version)}, "items": []}
        start = int(query.get("continue", 0))
        if start and self.expiries:
            self.expiries -= 1
            return 410, {"kind": "Status", "reason": "Expired"}
        items, end = self._listed[url.path], start + int(query["limit"])
        if "fieldSelector" in query:
            items = [each for each in items if _is_selected(each[0], query)]
        metadata = {"resourceVersion": str(self.version)}
        if end < len(items):
            metadata["continue"] = str(end)
            metadata |= {} if "fieldSelector" in query else {"remainingItemCount": len(items) - end}
        return 200, msgspec.json.encode(
            {"metadata": metadata, "items": [_versioned(*each) for each in items[start:end]]}
        )

    def _events(self, path, query):
        since = int(query["resourceVersion"])
        for version, old, new in self._history[path]:
            if version > since and any(seen := (_is_selected(old, query), _is_selected(new, query))):
                kind = "MODIFIED" if all(seen) else "DELETED" if seen[0] else "ADDED"
                yield {"type": kind, "object": _versioned(new or old, version)}
        yield {"type": "BOOKMARK", "object": _versioned({}, self.version)}

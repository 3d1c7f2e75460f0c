"""One random cluster, partly filled, on which pods are created. Many take their turns on one control plane."""

import random
from itertools import count

from tests.judge.kubernetes.draw import NAMESPACES, OVERHEAD, PRIORITIES, draw_fault, draw_node, draw_pod
from tests.support.processes import wait_until


def prepare(lab):
    """Creates what the pods refer to."""

    def named(version, kind, name, **fields):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields

    lab.create(
        *(named("v1", "Namespace", name) for name in NAMESPACES),
        *(named("scheduling.k8s.io/v1", "PriorityClass", name, value=value) for name, value in PRIORITIES.items()),
        named("node.k8s.io/v1", "RuntimeClass", "sandbox", handler="sandbox", overhead={"podFixed": OVERHEAD}),
    )


def _path(pod):
    return "/api/v1/namespaces/{}/pods/{}".format(*pod.split("/"))


class Trial:
    """A pod is known by its job's id."""

    def __init__(self, lab, seed):
        self.lab, self.rng, self._numbers = lab, random.Random(seed), count()
        self.nodes = {f"n{n}": draw_node(self.rng, f"n{n}") for n in range(self.rng.randint(4, 10))}

    def fill(self):
        """It leaves the scheduler stopped."""
        self.reset(self.nodes.values())
        pods = self.submit_random(self.rng.randint(2, 5) * len(self.nodes), small=True)
        self.lab.start_scheduler()
        bound = [pod for pod in pods if self.is_bound(pod)]
        self.lab.stop_scheduler()
        for pod in pods:
            phase = self.rng.choices(("Running", "Succeeded", "Failed"), (18, 1, 1))[0]
            if pod in bound:
                self._call("PATCH", f"{_path(pod)}/status", {"status": {"phase": phase}})
            else:
                self.delete(pod)
        self._set_nodes([draw_fault(self.rng, node) for node in self.nodes.values()])

    def reset(self, nodes):
        """Stops the scheduler, and leaves these nodes with no pods."""
        self.lab.stop_scheduler()
        for namespace in NAMESPACES:
            self._call("DELETE", f"/api/v1/namespaces/{namespace}/pods", {"gracePeriodSeconds": 0})
        self._set_nodes(nodes)

    def _set_nodes(self, nodes):
        self._call("DELETE", "/api/v1/nodes")
        for node in nodes:
            self._call("POST", "/api/v1/nodes", node)

    def submit_random(self, number, **how):
        """By id, requests that the API server accepts, with their namespaces."""
        pods = {}
        while len(pods) < number:
            drawn = draw_pod(self.rng, self.nodes, **how), self.rng.choice(NAMESPACES)
            if pod := self.submit(*drawn):
                pods[pod] = drawn
        return pods

    def submit(self, request, namespace):
        """Empty if it is not a valid pod."""
        name = f"p{next(self._numbers)}"
        pod = request | {"metadata": request["metadata"] | {"name": name}}
        status, reply = self.lab.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod)
        assert status in (201, 422), reply
        return f"{namespace}/{name}" if status == 201 else ""

    def is_bound(self, pod):
        """Once the scheduler has decided. One that preempts is not: with no kubelet, its victims never end."""

        def decided():
            found = self._call("GET", _path(pod))
            return found["status"].get("conditions") and found

        return "nodeName" in wait_until(decided, "the scheduler", pause=0.01)["spec"]

    def starts(self, request, namespace):
        """Whether the scheduler binds it. The cluster then has the room that it had."""
        if not (pod := self.submit(request, namespace)):
            return False
        is_bound = self.is_bound(pod)
        self.delete(pod)
        return is_bound

    def places(self):
        """By pod, its node, and the node on which the scheduler is making room for it."""
        pods = self._call("GET", "/api/v1/pods")["items"]
        return {
            "{namespace}/{name}".format(**pod["metadata"]): (
                pod["spec"].get("nodeName"),
                pod["status"].get("nominatedNodeName"),
            )
            for pod in pods
        }

    def delete(self, *pods):
        for pod in pods:
            self._call("DELETE", _path(pod), {"gracePeriodSeconds": 0})

    def _call(self, *request):
        status, reply = self.lab.request(*request)
        assert status < 300, reply
        return reply

"""What Kubernetes shows and YuniKorn does not: the nodes' health, exits, pods that do not start, and autoscalers."""

from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from schedwatch.model.observation import ENDED, Job, Node
from schedwatch.schedulers.kubernetes.api import Api
from schedwatch.schedulers.kubernetes.autoscalers import CLUSTER_AUTOSCALER, autoscaler_of, has_status
from schedwatch.schedulers.kubernetes.devices import Devices
from schedwatch.schedulers.kubernetes.events import ComplaintReader
from schedwatch.schedulers.kubernetes.objects import KubeNode
from schedwatch.schedulers.kubernetes.parts import Parts
from schedwatch.schedulers.kubernetes.pods import read_pod
from schedwatch.schedulers.kubernetes.records import NODES, PODS, build_node, read_node
from schedwatch.schedulers.kubernetes.watched import Watched, refresh_all
from schedwatch.schedulers.records import Refusals
from schedwatch.schedulers.slow_facts import SlowFact, SpareTime

# YuniKorn shows all that is needed of the others.
_PLACED_AND_NOT_RUNNING = "spec.nodeName!=,status.phase!=Running,status.phase!=Unknown"


class KubernetesFacts:
    """Each poll begins with `refresh`."""

    def __init__(self, api: Api, timeout: timedelta) -> None:
        self._api, self._timeout = api, timeout
        self._nodes, self._pods = Watched(api, NODES, read_node), Watched(api, PODS, read_pod, _PLACED_AND_NOT_RUNNING)
        self._complaints, self._autoscaler_status = ComplaintReader(api), SlowFact[bool]("autoscaler")
        self._parts = Parts(Devices())
        self._jobs: dict[str, Job] = {}
        # By name, each node with what it was made of.
        self._merged: dict[str, tuple[Node, KubeNode | None, Node]] = {}
        self.autoscaler = ""

    async def refresh(self, at: datetime, refusals: Refusals) -> None:
        spare = SpareTime(self._timeout)
        await refresh_all(self._api, self._timeout, refusals, self._nodes, self._pods)
        complaints = await self._complaints.about(self._pods.objects, {}, at, spare)
        await self._autoscaler_status.refresh(partial(has_status, self._api), spare)
        for source, part in self._parts.update(self._pods.objects, {}, complaints, {}).items():
            if part and part.work.job.placement and part.work.job.state != "running":
                self._jobs[source] = part.work.job
            else:
                self._jobs.pop(source, None)
        signs = filter(None, map(autoscaler_of, self._nodes.objects.values()))
        self.autoscaler = min(signs, default=CLUSTER_AUTOSCALER if self._autoscaler_status.value else "")
        self._merged = {name: each for name, each in self._merged.items() if name in self._nodes.objects}

    async def close(self) -> None:
        await self._api.close()

    def with_health(self, node: Node, at: datetime) -> Node:
        if (kube_node := self._nodes.objects.get(node.name)) is None:
            return replace(node, state="unknown")
        old, kube_old, merged = self._merged.get(node.name, (None, None, node))
        # Time alone can end a start.
        if old is not node or kube_old is not kube_node or merged.state == "starting":
            shown = build_node(kube_node, at, {}, any(node.allocated.values()), ())
            merged = replace(node, missing=shown.missing)
            if shown.state != "up":
                health = {name: getattr(shown, name) for name in ("state", "reason", "reason_at", "automatic")}
                merged = replace(merged, **health)
            self._merged[node.name] = node, kube_node, merged
        return merged

    def add_to(self, jobs: dict[str, Job]) -> None:
        """To YuniKorn a pod runs once it has a node, and is gone once it has ended."""
        waiting = {pod.id: pod for pod in self._jobs.values() if pod.state == "pending"}
        for job in [job for job in jobs.values() if job.alias in waiting and job.placement] if waiting else ():
            pod = waiting[job.alias]
            since = pod.eligible_at or job.started_at
            jobs[job.id] = replace(job, state="pending", reason=pod.reason, eligible_at=since, started_at=None)
        jobs |= {pod.id: pod for pod in self._jobs.values() if pod.state in ENDED}

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from schedwatch.model.observation import ENDED, Hints, Job, Observation, Queue
from schedwatch.model.records import Resources
from schedwatch.schedulers.kubernetes import records
from schedwatch.schedulers.kubernetes.api import Api
from schedwatch.schedulers.kubernetes.objects import KubeNode, Pod, PodSpec
from schedwatch.schedulers.kubernetes.placement import Placement
from schedwatch.schedulers.kubernetes.quantities import parse_resources, total
from schedwatch.schedulers.records import Refusals, node_name, record_decoder

HINTS = Hints(
    nodes="kubectl get nodes",
    queue_nodes="kubectl get nodes",
    exits="kubectl get pods -A --field-selector status.phase=Failed",
    scheduler="kubectl -n kube-system get pods",
)

_decode_node = record_decoder(KubeNode)
_decode_pod = record_decoder(Pod)


class ReadPod(NamedTuple):
    job: Job
    daemon: bool
    # Kept only while it waits for a node.
    spec: PodSpec | None


def read_node(raw: Raw) -> KubeNode:
    node = _decode_node(raw)
    node_name(node.metadata.name)
    parse_resources(node.status.allocatable)
    parse_resources(node.status.capacity)
    return node


def read_pod(raw: Raw) -> ReadPod:
    pod = _decode_pod(raw)
    job = records.build_job(pod)
    return ReadPod(job, records.is_daemon(pod), pod.spec if job.state == "pending" and not job.placement else None)


class KubernetesSource:
    """Reads an API server's nodes and pods into an observation."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: dict[int, ReadPod] = {}
        # When each pod was last seen behind a gate. Kubernetes does not record when a gate was lifted.
        self._gated_at: dict[str, datetime] = {}

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        refusals, earlier, known = Refusals(), self._known, {}

        def reuse(raw: Raw) -> ReadPod:
            key = hash(bytes(raw))
            known[key] = pod = earlier.get(key) or read_pod(raw)
            return pod

        nodes = await self._api.list("nodes", read_node, refusals)
        pods = await self._api.list("pods", reuse, refusals)
        self._known = known
        return [self._observation(cluster, at, nodes, pods, refusals)]

    async def close(self) -> None:
        await self._api.close()

    def _observation(
        self, cluster: str, at: datetime, nodes: list[KubeNode], pods: list[ReadPod], refusals: Refusals
    ) -> Observation:
        placement, jobs, gated_at = Placement(nodes), {}, {}
        held: dict[str, list[Resources]] = defaultdict(list)
        busy = set()
        for job, daemon, spec in pods:
            if spec:
                if since := at if spec.scheduling_gates else self._gated_at.get(job.id):
                    gated_at[job.id] = since
                job = replace(job, needs=placement.needs(spec), eligible_at=None if spec.scheduling_gates else since)
            elif job.state not in ENDED:
                for name in job.placement:
                    held[name].append(job.request)
                    if not daemon:
                        busy.add(name)
            jobs[job.id] = job
        self._gated_at = gated_at
        built = {}
        for node in nodes:
            name = node.metadata.name
            built[name] = records.build_node(node, at, total(held[name]), name in busy, placement.features(node))
        namespaces = {job.queue for job in jobs.values() if job.state not in ENDED}
        return Observation(
            cluster=cluster,
            at=at,
            scheduler="kubernetes",
            nodes=built,
            queues={records.ALL_NODES: Queue(name=records.ALL_NODES)}
            | {name: Queue(name=name, nodes_of=records.ALL_NODES) for name in sorted(namespaces)},
            jobs=jobs,
            reservations={},
            hints=HINTS,
            refused=refusals.count,
            refused_jobs=refusals.jobs,
            refusal=refusals.first,
            nodes_complete=True,
            private=True,
            unseen_rules=("scheduler plugins",),
        )

"""A cluster's jobs, nodes and queues, made again only where its pods and nodes have changed."""

from collections import Counter, defaultdict
from datetime import datetime

from msgspec.structs import replace

from schedwatch.model.changes import Changes, compare, revised
from schedwatch.model.observation import ENDED, Job, Node, Queue
from schedwatch.schedulers.kubernetes.objects import KubeNode
from schedwatch.schedulers.kubernetes.placement import Placement
from schedwatch.schedulers.kubernetes.quantities import total
from schedwatch.schedulers.kubernetes.records import ALL_NODES, ReadPod, build_node


class Cluster:
    """Each of its dicts is `revised` from that of the poll before."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.nodes: dict[str, Node] = {}
        self.queues = {ALL_NODES: Queue(name=ALL_NODES)}
        # What those were made of, and when.
        self._pods: dict[str, ReadPod] = {}
        self._kube_nodes: dict[str, KubeNode] = {}
        self._at: datetime | None = None
        self._placement = Placement()
        # Of the pods that have not ended.
        self._on_node: dict[str, dict[str, ReadPod]] = defaultdict(dict)
        self._in_namespace: Counter[str] = Counter()
        # Time alone can change the state of these.
        self._starting: set[str] = set()

    def update(self, nodes: dict[str, KubeNode], pods: dict[str, ReadPod], at: datetime) -> None:
        of_pods, of_nodes = compare(self._pods, pods), compare(self._kube_nodes, nodes)
        stale = self._starting | self._count_changes(of_pods)
        old = filter(None, map(self._kube_nodes.get, (*of_nodes.changed, *of_nodes.removed)))
        has_other_taints = self._placement.replace_nodes(old, of_nodes.changed.values())
        stale |= self._placement.settle(nodes)

        jobs = {pod.job.id: self._job(key, pod) for key, pod in (pods if has_other_taints else of_pods.changed).items()}
        self.jobs = revised(self.jobs, jobs, (self._pods[key].job.id for key in of_pods.removed))
        names = (*of_nodes.changed, *(stale - of_nodes.changed.keys()))
        built = {name: self._node(nodes[name], at) for name in names if name in nodes}
        self.nodes = revised(self.nodes, built, of_nodes.removed)
        self._starting = {name for name, node in built.items() if node.state == "starting"}
        self._in_namespace = +self._in_namespace
        opened = {
            name: Queue(name=name, nodes_of=ALL_NODES) for name in sorted(self._in_namespace.keys() - self.queues)
        }
        self.queues = revised(self.queues, opened, self.queues.keys() - self._in_namespace.keys() - {ALL_NODES})
        self._pods, self._kube_nodes, self._at = pods, nodes, at

    def _count_changes(self, changes: Changes[ReadPod]) -> set[str]:
        """Gives the nodes that pods have come to or left."""
        old = [(key, self._pods[key], -1) for key in (*changes.changed, *changes.removed) if key in self._pods]
        touched = set()
        for key, pod, step in (*old, *((key, pod, 1) for key, pod in changes.changed.items())):
            if pod.job.state in ENDED:
                continue
            self._in_namespace[pod.job.queue] += step
            if pod.constraints:
                self._placement.count_pod(pod.constraints, step)
            for name in pod.job.placement:
                touched.add(name)
                if step > 0:
                    self._on_node[name][key] = pod
                elif self._on_node[name].pop(key) and not self._on_node[name]:
                    del self._on_node[name]
        return touched

    def _job(self, key: str, pod: ReadPod) -> Job:
        if not pod.constraints:
            return pod.job
        eligible_at = None
        if not pod.gated and (was := self._pods.get(key)) and was.constraints:
            # Kubernetes does not record when a gate was lifted, so the wait counts from when it was last seen.
            eligible_at = self._at if was.gated else self.jobs[pod.job.id].eligible_at
        return replace(pod.job, needs=self._placement.needs(pod.constraints), eligible_at=eligible_at)

    def _node(self, node: KubeNode, at: datetime) -> Node:
        name = node.metadata.name
        pods = self._on_node.get(name, {}).values()
        held, busy = total(pod.job.request for pod in pods), not all(pod.daemon for pod in pods)
        return build_node(node, at, held, busy, self._placement.features(name))

from datetime import datetime, timedelta

from schedwatch.model.observation import Hints, Observation
from schedwatch.schedulers.kubernetes.api import Api
from schedwatch.schedulers.kubernetes.cluster import Cluster
from schedwatch.schedulers.kubernetes.records import NO_RESERVATIONS, NODES, PODS, read_node, read_pod
from schedwatch.schedulers.kubernetes.watched import Watched, refresh_all
from schedwatch.schedulers.records import Refusals

HINTS = Hints(
    nodes="kubectl get nodes",
    queue_nodes="kubectl get nodes",
    exits="kubectl get pods -A --field-selector status.phase=Failed",
    scheduler="kubectl -n kube-system get pods",
)


class KubernetesSource:
    """Reads an API server's nodes and pods into an observation."""

    def __init__(self, api: Api, timeout: timedelta) -> None:
        self._api, self._timeout, self._cluster = api, timeout, Cluster()
        self._nodes, self._pods = Watched(api, NODES, read_node), Watched(api, PODS, read_pod)

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        refusals = Refusals()
        await refresh_all(self._api, self._timeout, refusals, self._nodes, self._pods)
        # An update that fails half way must leave nothing to build on.
        known, self._cluster = self._cluster, Cluster()
        known.update(self._nodes.objects, self._pods.objects, at)
        self._cluster = known
        observation = Observation(
            cluster=cluster,
            at=at,
            scheduler="kubernetes",
            nodes=known.nodes,
            queues=known.queues,
            jobs=known.jobs,
            reservations=NO_RESERVATIONS,
            hints=HINTS,
            refused=refusals.count,
            refused_jobs=refusals.jobs,
            refusal=refusals.first,
            nodes_complete=True,
            private=True,
            unseen_rules=("scheduler plugins",),
        )
        return [observation]

    async def close(self) -> None:
        await self._api.close()

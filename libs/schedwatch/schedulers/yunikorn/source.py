from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from schedwatch.model.errors import PollError
from schedwatch.model.observation import Node, Observation
from schedwatch.schedulers.http import HttpClient
from schedwatch.schedulers.kubernetes.api import Api
from schedwatch.schedulers.kubernetes.objects import KubeNode
from schedwatch.schedulers.kubernetes.records import CORDONED, NODES, PODS, node_health, read_node, read_pod
from schedwatch.schedulers.kubernetes.watched import Watched, refresh_all
from schedwatch.schedulers.records import Refusals, decode_each, decode_reply
from schedwatch.schedulers.yunikorn import records
from schedwatch.schedulers.yunikorn.objects import (
    Application,
    Health,
    Partition,
    UserUsage,
    YuniNode,
    YuniQueue,
    instant,
)
from schedwatch.schedulers.yunikorn.reasons import ReasonFinder

T = TypeVar("T")

_ENDED_PODS = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"


class YuniKornSource:
    """Reads every partition from YuniKorn's REST API, and adds what its Kubernetes shows if that is named."""

    def __init__(self, url: str, ca_file: Path | None, kubernetes: Api | None, timeout: timedelta) -> None:
        self._http, self._kubernetes, self._timeout = HttpClient(url, ca_file), kubernetes, timeout
        if kubernetes:
            self._kube_nodes = Watched(kubernetes, NODES, read_node)
            self._ended_pods = Watched(kubernetes, PODS, read_pod, _ENDED_PODS)

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        refusals, found = Refusals(), Observation(cluster=cluster, at=at)
        partitions = await self._list("partitions", "partition", Partition, refusals)
        if not partitions:
            raise PollError("YuniKorn has no partition yet; check that its Kubernetes shim is running")
        kube_nodes = {}
        if self._kubernetes:
            await refresh_all(self._kubernetes, self._timeout, refusals, self._kube_nodes, self._ended_pods)
            kube_nodes = self._kube_nodes.objects
            found.jobs.update({pod.job.id: pod.job for pod in self._ended_pods.objects.values()})
        for partition in partitions:
            await self._read_partition(partition, kube_nodes, found, refusals)
        health = await self._optional("scheduler/healthcheck", Health)
        failed_checks = sum(not check.succeeded for check in health.health_checks) if health else 0
        observation = replace(
            found,
            scheduler="yunikorn",
            reservations={},
            diagnostics={"failed_health_checks": failed_checks} if health else {},
            health=records.build_health(health),
            refused=refusals.count,
            refused_jobs=refusals.jobs,
            refusal=refusals.first,
            unwatched=() if self._kubernetes else ("node readiness", "exit codes"),
            nodes_complete=True,
            private=True,
            unseen_rules=("selectors", "taints", "volumes", *(() if self._kubernetes else ("node readiness",))),
        )
        return [observation]

    async def close(self) -> None:
        await self._http.close()
        if self._kubernetes:
            await self._kubernetes.close()

    async def _read_partition(
        self, partition: Partition, kube_nodes: dict[str, KubeNode], found: Observation, refusals: Refusals
    ) -> None:
        base = f"partition/{quote(partition.name, safe='')}"
        listed = await self._list(f"{base}/nodes", "node", YuniNode, refusals)
        nodes = [records.build_node(partition, node) for node in listed]
        if self._kubernetes:
            nodes = [_with_health(node, kube_nodes.get(node.name), found.at) for node in nodes]
        applications = await self._list(f"{base}/applications/active", "application", Application, refusals)
        tree = list(records.walk(await self._get(f"{base}/queues", YuniQueue), stopped=partition.state == "Stopped"))
        waiting = [ask for application in applications for ask in application.requests or ()]
        users = await self._optional(f"{base}/usage/users", list[UserUsage]) if waiting else None
        # YuniKorn's own clock, as far as its logs show it.
        logged = (entry.last_occurrence for ask in waiting for entry in ask.allocation_log or ())
        now = max(filter(instant, logged), default=0)
        finder = ReasonFinder({queue.path: queue for queue, _ in tree}, users or [], nodes, now)

        found.nodes.update({node.name: node for node in nodes})
        queues = (records.build_queue(partition, queue, state) for queue, state in tree)
        found.queues.update({queue.name: queue for queue in queues})
        asks = ((each, ask) for each in applications for ask in (*(each.requests or ()), *(each.allocations or ())))
        jobs = refusals.convert("request", asks, lambda pair: records.build_job(partition, *pair, finder))
        found.jobs.update({job.id: job for job in jobs})
        found.reason_logs.update({ask.allocation_key: records.build_log(ask) for ask in waiting if ask.allocation_log})

    async def _list(self, route: str, what: str, wire: type[T], refusals: Refusals) -> list[T]:
        listed: Any = list[Raw] | None
        return decode_each(what, await self._get(route, listed) or (), wire, refusals)

    async def _optional(self, route: str, wire: type[T]) -> T | None:
        with suppress(PollError):
            return await self._get(route, wire)
        return None

    async def _get(self, route: str, wire: type[T]) -> T:
        status, body = await self._http.get(f"/ws/v1/{route}", {})
        if status != 200:
            advice = "check that it is YuniKorn 1.5 or later, without /ws/v1" if status == 404 else "check its log"
            raise PollError(f"{self._http.url} answered {status} for {route}; {advice}")
        try:
            return decode_reply(msgspec.json.Decoder(wire).decode, body)
        except (ValueError, RecursionError) as error:
            raise PollError(
                f"the reply for {route} is cut short or is not YuniKorn's ({error}); check the URL"
            ) from None


def _with_health(node: Node, kube_node: KubeNode | None, at: datetime) -> Node:
    if kube_node is None:
        return replace(node, state="unknown")
    state, reason, since = node_health(kube_node, at, busy=any(node.allocated.values()))
    if state == "up":
        return node
    return replace(node, state=state, reason=reason, reason_at=since, automatic=reason != CORDONED)

from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from schedwatch.model.changes import compare, revised
from schedwatch.model.errors import PollError
from schedwatch.model.observation import Observation
from schedwatch.schedulers.http import HttpClient
from schedwatch.schedulers.kubernetes.api import Api
from schedwatch.schedulers.kubernetes.records import NO_RESERVATIONS
from schedwatch.schedulers.records import Refusals, decode_each, decode_reply
from schedwatch.schedulers.yunikorn import records
from schedwatch.schedulers.yunikorn.kubernetes import KubernetesFacts
from schedwatch.schedulers.yunikorn.limits import Usage
from schedwatch.schedulers.yunikorn.objects import GroupUsage, Health, Partition, UserUsage, YuniNode, YuniQueue
from schedwatch.schedulers.yunikorn.partition import PartitionReader
from schedwatch.schedulers.yunikorn.reasons import ReasonFinder

T = TypeVar("T")


class _NotFoundError(PollError):
    pass


class YuniKornSource:
    """Reads every partition from YuniKorn's REST API, and adds what its Kubernetes shows if that is named."""

    def __init__(self, url: str, ca_file: Path | None, kubernetes: Api | None, timeout: timedelta) -> None:
        self._http, self._kubernetes = (
            HttpClient(url, ca_file),
            KubernetesFacts(kubernetes, timeout) if kubernetes else None,
        )
        self._readers: dict[str, PartitionReader] = {}
        self._last: Observation | None = None

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        refusals, gaps, found = Refusals(), list[str](), Observation(cluster=cluster, at=at)
        partitions = decode_each("partition", await self._list("partitions"), Partition, refusals)
        if not partitions:
            raise PollError("YuniKorn has no partition yet; check that its Kubernetes shim is running")
        if self._kubernetes:
            await self._kubernetes.refresh(at, refusals)
        self._readers = {each.name: self._readers.get(each.name) or PartitionReader() for each in partitions}
        for partition in partitions:
            await self._read_partition(partition, found, refusals, gaps)
        if self._kubernetes:
            self._kubernetes.add_to(found.jobs)
        health = await self._optional("scheduler/healthcheck", Health)
        failed_checks = sum(not check.succeeded for check in health.health_checks) if health else 0
        last = self._last or Observation(cluster=cluster, at=at)
        self._last = replace(
            found,
            scheduler="yunikorn",
            nodes=revised(last.nodes, *compare(last.nodes, found.nodes)),
            queues=revised(last.queues, *compare(last.queues, found.queues)),
            jobs=revised(last.jobs, *compare(last.jobs, found.jobs)),
            reservations=NO_RESERVATIONS,
            diagnostics={"failed_health_checks": failed_checks} if health else {},
            health=records.build_health(health),
            refused=refusals.count,
            refused_jobs=refusals.jobs,
            refusal=refusals.first,
            gaps=tuple(gaps),
            unwatched=() if self._kubernetes else ("node readiness", "exit codes"),
            nodes_complete=True,
            private=True,
            unseen_rules=("selectors", "taints", "volumes", *(() if self._kubernetes else ("node readiness",))),
        )
        return [self._last]

    async def close(self) -> None:
        await self._http.close()
        if self._kubernetes:
            await self._kubernetes.close()

    async def _read_partition(
        self, partition: Partition, found: Observation, refusals: Refusals, gaps: list[str]
    ) -> None:
        base, reader = f"partition/{quote(partition.name, safe='')}", self._readers[partition.name]
        nodes = reader.nodes(partition, decode_each("node", await self._list(f"{base}/nodes"), YuniNode, refusals))
        if self._kubernetes:
            nodes = [self._kubernetes.with_health(node, found.at) for node in nodes]
        found.nodes.update({node.name: node for node in nodes})
        reader.read_jobs(partition, await self._list(f"{base}/applications/active"), found, refusals)
        tree = list(records.walk(await self._get(f"{base}/queues", YuniQueue), stopped=partition.state == "Stopped"))
        autoscaler = self._kubernetes.autoscaler if self._kubernetes else ""
        queues = (records.build_queue(partition, queue, state, autoscaler) for queue, state in tree)
        found.queues.update({queue.name: queue for queue in queues})
        if reader.waiting:
            usage, by_path = await self._usage(base, refusals, gaps), {each.path: each for each, _ in tree}
            reader.add_waiting(found, ReasonFinder(by_path, usage, nodes, reader.now, may_grow=bool(autoscaler)))

    async def _usage(self, base: str, refusals: Refusals, gaps: list[str]) -> Usage:
        users: list[UserUsage] = []
        groups: list[GroupUsage] = []
        refused = refusals.count
        try:
            users = decode_each("user", await self._list(f"{base}/usage/users"), UserUsage, refusals)
            if any(user.groups for user in users):
                groups = decode_each("group", await self._list(f"{base}/usage/groups"), GroupUsage, refusals)
        except PollError as error:
            # A proxy before YuniKorn may pass on only some routes.
            if users or not isinstance(error, _NotFoundError):
                gaps.append(f"The limits of {'groups' if users else 'users'} cannot be read: {error}")
                return Usage(users, groups, f"the limits of {'groups' if users else 'users'}")
        return Usage(users, groups, "the limits of some users or groups" if refusals.count > refused else "")

    async def _list(self, route: str) -> list[Raw]:
        listed: Any = list[Raw] | None
        return await self._get(route, listed) or []

    async def _optional(self, route: str, wire: type[T]) -> T | None:
        with suppress(PollError):
            return await self._get(route, wire)
        return None

    async def _get(self, route: str, wire: type[T]) -> T:
        status, body = await self._http.get(f"/ws/v1/{route}", {})
        if status != 200:
            advice = "check that it is YuniKorn 1.5 or later, without /ws/v1" if status == 404 else "check its log"
            kind = _NotFoundError if status == 404 else PollError
            raise kind(f"{self._http.url} answered {status} for {route}; {advice}")
        try:
            return decode_reply(msgspec.json.Decoder(wire).decode, body)
        except (ValueError, RecursionError) as error:
            raise PollError(
                f"the reply for {route} is cut short or is not YuniKorn's ({error}); check the URL"
            ) from None

"""One poll of a PBS cluster."""

from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from schedwatch.model.errors import PollError
from schedwatch.model.limits import License
from schedwatch.model.observation import ENDED, Observation
from schedwatch.model.times import EARLIEST
from schedwatch.schedulers.gaps import Gaps
from schedwatch.schedulers.pbs.cluster import Cluster
from schedwatch.schedulers.pbs.commands import HINTS, NoHistoryError, PbsCommands
from schedwatch.schedulers.pbs.health import health_of, parse_schedulers
from schedwatch.schedulers.pbs.inventory import Inventory
from schedwatch.schedulers.pbs.reservations import Reservations, parse_reservations
from schedwatch.schedulers.pbs.server import Server, parse_attributes, without_counters
from schedwatch.schedulers.pbs.site import Site
from schedwatch.schedulers.privacy import store_privacy
from schedwatch.schedulers.records import Refusals
from schedwatch.schedulers.slow_facts import SpareTime
from schedwatch.schedulers.source import SourceState

# qstat lists all of the history or none. Of a long one only the last hours are kept, and one that is longer still would
# take the server most of a poll to print.
_LONG_HISTORY, _LONGEST_HISTORY, _KEPT_OF_LONG = 10_000, 200_000, timedelta(hours=1)
_UNSEEN_RULES = ("the scheduler's sched_config", "the site's hooks")


class PbsSource:
    def __init__(self, commands: PbsCommands, cluster: Cluster, timeout: timedelta, state: SourceState | None) -> None:
        self._commands, self._cluster, self._timeout, self._state = commands, cluster, timeout, state
        # Each is kept for as long as what it was made from stays the same.
        self._site: Site | None = None
        self._site_basis: object = None
        self._reservations: Reservations | None = None
        self._reservations_basis: object = None
        self._licenses: dict[str, License] = {}

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        refusals, spare, known = Refusals(), SpareTime(self._timeout), self._cluster
        gaps = Gaps(spare, self._commands.read)
        server = await self._read_server()
        queues = await self._commands.read("qstat", "-Q", "-f", "-F", "dsv")
        # Nodes come before jobs: a job that ends in between is still listed, and explains what they held.
        await self._commands.list_into(known.host_lines, refusals, "pbsnodes", "-a", "-v", "-F", "dsv")
        if not known.host_lines.records:
            raise PollError("pbsnodes lists no nodes; run it by hand to see")
        inventory = known.update_inventory()
        parse = partial(self._parse_reservations, inventory)
        reservations = await gaps.read("reservations", parse, "pbs_rstat", "-f")
        site = self._site_of(server, queues, reservations, inventory)
        is_long = server.ended_jobs > _LONG_HISTORY
        known.job_lines.prepare(
            site, at.replace(minute=0, second=0, microsecond=0) - _KEPT_OF_LONG if is_long else EARLIEST
        )
        no_history = await self._list_jobs(server, refusals)
        known.update(site, reservations)
        schedulers = await gaps.read("the scheduler's state", parse_schedulers, "qmgr", "-c", "list sched")
        licenses = {name: server.license(name) for name in site.common.licenses}
        self._licenses = self._licenses if licenses == self._licenses else licenses
        private = not server.is_on("query_other_jobs")
        if self._state:
            await store_privacy(self._state, spare, private=private)
        observation = Observation(
            cluster=cluster,
            at=at,
            scheduler="pbs",
            nodes=known.nodes,
            queues=site.queues,
            jobs=known.jobs,
            reservations=reservations.by_id if reservations else None,
            limits=site.limits,
            licenses=self._licenses,
            health=health_of(server, schedulers, set(site.partitions.values())),
            hints=HINTS,
            refused=refusals.count,
            refused_jobs=refusals.jobs,
            refusal=refusals.first,
            gaps=tuple(gaps.found),
            unwatched=(f"ended jobs and their exit codes ({no_history})",) if no_history else (),
            # A routing queue has no nodes, and needs none.
            nodes_complete=not site.routing and refusals.count == refusals.jobs,
            unseen_rules=_UNSEEN_RULES,
            policy=site.policy,
            private=private,
            counted_jobs=await self._count_if_hidden(server, refusals.jobs, private=private),
        )
        return [observation]

    async def close(self) -> None:
        """No command outlives its poll."""

    async def _read_server(self) -> Server:
        return Server.parse(await self._commands.read("qstat", "-B", "-f", "-F", "dsv"))

    def _parse_reservations(self, inventory: Inventory, output: str) -> Reservations:
        if not self._reservations or (output, inventory) != self._reservations_basis:
            self._reservations, self._reservations_basis = parse_reservations(output, inventory), (output, inventory)
        return self._reservations

    def _site_of(self, server: Server, queues: str, reservations: Reservations | None, inventory: Inventory) -> Site:
        basis = server.settings, server.is_large, without_counters(queues), reservations, inventory
        if not self._site or basis != self._site_basis:
            attributes = parse_attributes(queues, "Queue", "queue_type", "qstat -Q")
            self._site, self._site_basis = Site(server, attributes, reservations, inventory), basis
        return self._site

    async def _list_jobs(self, server: Server, refusals: Refusals) -> str:
        """Says why ended jobs are left out, if they are."""
        list_with = partial(self._commands.list_into, self._cluster.job_lines, refusals, "qstat")
        why_not = "job_history_enable is off"
        if server.ended_jobs > _LONGEST_HISTORY:
            why_not = "job_history_duration keeps too many to list"
        elif server.is_on("job_history_enable"):
            with suppress(NoHistoryError):
                await list_with("-x", "-f", "-t", "-F", "dsv")
                return ""
        await list_with("-f", "-t", "-F", "dsv")
        return why_not

    async def _count_if_hidden(self, server: Server, refused: int, *, private: bool) -> int:
        """How many jobs the server has, if it keeps some from us. If not, 0."""
        lines, listed, owners = self._cluster.job_lines, refused, set()
        if not (private or lines.is_empty):
            return 0
        for job in self._cluster.jobs.values():
            owners.add(job.user)
            # Only an operator is shown the jobs of several users, and then all of them.
            if len(owners) > 1:
                return 0
            listed += job.state not in ENDED
        # An array whose tasks have all started is counted, and has no record.
        listed += len(
            {job.array for job in self._cluster.jobs.values() if job.state not in ENDED} - {"", *self._cluster.jobs}
        )
        if server.live_jobs <= listed:
            return 0
        # Some may have ended since they were counted.
        counted = min(server.live_jobs, (await self._read_server()).live_jobs)
        return counted if counted > listed else 0

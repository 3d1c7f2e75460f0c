"""A cluster from poll to poll. What has not changed stays the very same object."""

from collections import Counter, defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from schedwatch.model.changes import revised
from schedwatch.model.hostlist import expand
from schedwatch.model.observation import ENDED, Job, Node
from schedwatch.model.records import Resources
from schedwatch.schedulers.pbs.hosts import Host, HostLines
from schedwatch.schedulers.pbs.inventory import Inventory, added_up, take_inventory
from schedwatch.schedulers.pbs.job_lines import JobLines
from schedwatch.schedulers.pbs.nodes import features_of, is_reserved_whole, node_of
from schedwatch.schedulers.pbs.reservations import Reservations
from schedwatch.schedulers.pbs.serving import Asked, Serving, other_than_default
from schedwatch.schedulers.pbs.site import Site


class Cluster:
    """Call `update_inventory` once the hosts are listed, and `update` once the jobs are."""

    def __init__(self, gpu_resource: str, asked: Collection[str]) -> None:
        self.host_lines, self.job_lines, self._gpu_resource = HostLines(), JobLines(asked), gpu_resource
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[str, Job] = {}
        self._inventory = take_inventory((), gpu_resource)
        # By host and job, what each running job has there.
        self._shares: dict[str, dict[str, Resources]] = defaultdict(dict)
        self._asked = Counter[Asked]()
        # The hosts whose nodes must be made anew, and what all the nodes were last made from.
        self._outdated: set[str] = set()
        self._basis: object = None
        self._serving: Serving | None = None
        # By host, whether a reservation that runs on it is for maintenance.
        self._reserved: dict[str, bool] = {}

    def update_inventory(self) -> Inventory:
        hosts, replaced = self.host_lines.records, self.host_lines.take_replaced()
        self._outdated.update(replaced)
        if any(not old or name not in hosts or old.shapes != hosts[name].shapes for name, old in replaced.items()):
            inventory, self._serving = take_inventory(hosts.values(), self._gpu_resource), None
            self._inventory = self._inventory if inventory == self._inventory else inventory
        return self._inventory

    def update(self, site: Site, reservations: Reservations | None) -> None:
        jobs, replaced = self.job_lines.records, self.job_lines.take_replaced()
        for key, old in replaced.items():
            self._count(old, -1)
            self._count(jobs.get(key), 1)
        self.jobs = revised(self.jobs, {key: jobs[key] for key in replaced if key in jobs}, replaced)

        hosts, others = self.host_lines.records, other_than_default(self._asked, site)
        if (basis := (site, reservations, others)) != self._basis or not self._serving:
            self._basis, self._serving = basis, Serving(site, hosts.values(), reservations, others)
            running = [reservations.by_id[name] for name in reservations.running] if reservations else []
            running.sort(key=lambda each: each.maintenance)
            self._reserved = {host: each.maintenance for each in running for host in expand(each.nodes)}
            self._outdated.update(hosts)
        changed = {name: self._node(hosts[name], self._serving) for name in sorted(self._outdated & hosts.keys())}
        self.nodes, self._outdated = revised(self.nodes, changed, self._outdated), set()

    def _count(self, job: Job | None, step: int) -> None:
        if job is None or job.state in ENDED:
            return
        for features in job.needs.features:
            self._asked[key := (job.queue, features)] += step
            if not self._asked[key]:
                del self._asked[key]
        for host, share in job.placement.items():
            self._outdated.add(host)
            if step > 0:
                self._shares[host][job.id] = share
            elif self._shares[host].pop(job.id) is not None and not self._shares[host]:
                del self._shares[host]

    def _node(self, host: Host, serving: Serving) -> Node:
        is_reserved = host.name in self._reserved or is_reserved_whole(host)
        of_its_jobs = added_up(self._shares.get(host.name, {}).values()) if is_reserved else None
        node, features = node_of(host, self._inventory, of_its_jobs), features_of(host, self._inventory)
        state = "maintenance" if self._reserved.get(host.name) else node.state
        return replace(node, state=state, features=features, queues=serving.queues_of(host, features))

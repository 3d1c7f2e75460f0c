"""A generated busy cluster, which changes from poll to poll as real ones do. docs/performance.md gives its shape."""

import random
from collections import Counter, defaultdict, deque
from datetime import timedelta
from heapq import nlargest

from msgspec.structs import replace

from schedwatch.model.changes import revised
from schedwatch.model.hostlist import fold
from schedwatch.model.limits import JOBS, Limit
from schedwatch.model.observation import Dependency, Job, Moving, Node, Observation, Policy, Queue, Reservation
from schedwatch.model.reasons import Reason
from tests.benchmarks.workload import GIB, TIME_LIMITS, USERS, account_of, draw_request, draw_user, pick

TURNOVER, PLANNED, POLLS_PER_PRIORITY, POLLS_LISTED = 0.006, 500, 10, 10
BEHIND, FIRST = Reason("priority", "Priority"), Reason("no_resource", "Resources")
DEPENDS = Reason("dependency", "Dependency")
USER_LIMIT, ACCOUNT_LIMIT = Reason("limit_user", "QOSMaxJobsPerUserLimit"), Reason("limit_global", "AssocGrpJobsLimit")
MAINTENANCE = Reason("reservation", "ReqNodeNotAvail, Reserved for maintenance", maintenance=True)
# These run as many jobs as their limits allow.
LIMITED_USER, LIMITED_ACCOUNT = "user0", account_of(8)


class Churn:
    """About half the jobs run, and leave small gaps on the nodes. The `stalled` share of the others has waited for hours."""

    def __init__(self, name, nodes, jobs, at, seed=0, stalled=0.1, first_id=1_000_000):
        self.name, self.at, self.polls = name, at.replace(microsecond=0), 0
        self.rng = rng = random.Random(f"{name} {seed}")
        count = min(20, max(2, nodes // 100))
        self.queues = {name: Queue(name=name, max_seconds=345600) for name in (f"part{each}" for each in range(count))}
        self.nodes, self.jobs, self.priority, self.plans, self._members = {}, {}, {}, {}, defaultdict(list)
        self._add_nodes(nodes, 32 * max(1, round(jobs / nodes / 5)))
        starts_at = self.at + timedelta(days=2)
        times = {"starts_at": starts_at, "ends_at": starts_at + timedelta(hours=8)}
        self.maintenance = Reservation(name="maintenance", nodes=fold(self.nodes), maintenance=True, **times)
        self._next_id, self._running, self._ended = first_id, [], deque()
        self._waiting, self._dependants = {name: [] for name in self.queues}, defaultdict(list)
        self._fill(jobs / nodes * 0.54)
        self.running_of = Counter(owner for key in self._running for owner in _owners(self.jobs[key]))
        self.most_running = {owner: self.running_of[owner] or 1 for owner in (LIMITED_USER, LIMITED_ACCOUNT)}
        while len(self.jobs) < jobs:
            hours = rng.uniform(1.1, 9) if rng.random() < stalled else rng.uniform(0, 0.8)
            self._submit(self._draw(rng.choice(list(self.queues)), hours))
        self.load = {name: self._load(name) for name in self.nodes}
        self._plan()
        self._last = Observation(cluster=name, at=self.at)

    def _add_nodes(self, count, cpus):
        for index in range(count):
            queue = index * len(self.queues) // count
            capacity = {"cpu": cpus, "memory": cpus * (16 if index % 10 == 9 else 4) * GIB}
            capacity |= {"gpu": 8} if queue % 4 == 1 else {}
            name = f"{'gpu' if 'gpu' in capacity else 'cn'}{index:05}"
            self.nodes[name] = Node(name=name, state="up", queues=(f"part{queue}",), capacity=capacity)
            self._members[f"part{queue}"].append(name)

    def _fill(self, jobs_per_node):
        """Of a few jobs at a time, a node takes the one that is nearest to an even share of what it has left."""
        for queue, names in self._members.items():
            for place, name in enumerate(names):
                for left in range(int(jobs_per_node + self.rng.random()), 0, -1):
                    free = self.nodes[name].capacity["cpu"] - self.nodes[name].allocated.get("cpu", 0)
                    offered = [self._draw(queue, self.rng.uniform(0.5, 1)) for _ in range(5)]
                    offered.sort(key=lambda job, share=free / left: abs(job.request["cpu"] / job.needs.nodes - share))
                    for job in offered:
                        if self._start(job, names[place : place + 20], self.rng.uniform(0, 0.5), name):
                            break

    def _draw(self, queue, hours_ago=0):
        rng, self._next_id = self.rng, self._next_id + 1
        at, user = self.at - timedelta(seconds=int(hours_ago * 3600)), draw_user(rng)
        request, needs = draw_request(rng, self._members[queue][0].startswith("gpu"))
        key = {"id": str(self._next_id)}
        if rng.random() < 0.1:
            array = str(self._next_id // 200 * 200 + 10**8)
            key = {"id": f"{array}_{self._next_id % 200}", "array": array, "alias": key["id"]}
        return Job(
            **key,
            state="pending",
            queue=queue,
            name=f"{rng.choice(('train', 'md', 'align', 'sweep', 'cfd'))}-{rng.getrandbits(32):x}",
            user=f"user{user}",
            account=account_of(user),
            qos="normal",
            submitted_at=at,
            eligible_at=at,
            time_limit_seconds=pick(rng, TIME_LIMITS),
            request=request,
            needs=needs,
        )

    def _reason(self, job):
        if job.user == LIMITED_USER or job.account == LIMITED_ACCOUNT:
            return USER_LIMIT if job.user == LIMITED_USER else ACCOUNT_LIMIT
        return MAINTENANCE if job.time_limit_seconds >= 172800 else BEHIND if self._waiting[job.queue] else FIRST

    def _submit(self, job):
        rng = self.rng
        self.priority[job.id] = rng.randrange(1, 100_000)
        if rng.random() < 0.1:
            awaited = rng.choice(rng.choice((self._running, self._waiting[job.queue] or self._running)))
            self._dependants[awaited].append(job.id)
            dependency = Dependency(job=awaited, condition="afterany")
            self.jobs[job.id] = replace(job, reason=DEPENDS, dependencies=(dependency,), eligible_at=None)
        else:
            self._queue_up(job)

    def _queue_up(self, job):
        self.jobs[job.id] = replace(job, reason=self._reason(job))
        self._waiting[job.queue].append(job.id)

    def _start(self, job, names, hours_ago=0, first=None):
        """On the first of these nodes that have room, if enough do."""
        share = {name: amount // job.needs.nodes for name, amount in job.request.items()}
        chosen = []
        for node in map(self.nodes.get, names):
            if node.state == "up" and all(node.allocated.get(k, 0) + v <= node.capacity[k] for k, v in share.items()):
                chosen.append(node.name)
            if len(chosen) == job.needs.nodes or (first and not chosen):
                break
        if len(chosen) < job.needs.nodes:
            return False
        placement = dict.fromkeys(chosen, job.request if len(chosen) == 1 else {})
        at = self.at - timedelta(seconds=int(hours_ago * 3600))
        self.jobs[job.id] = job = replace(job, state="running", reason=None, started_at=at, placement=placement)
        self.priority.pop(job.id, None)
        self._running.append(job.id)
        self._hold(job, 1)
        return True

    def _hold(self, job, sign):
        for node in map(self.nodes.get, job.placement):
            held = {k: node.allocated.get(k, 0) + sign * v // job.needs.nodes for k, v in job.request.items()}
            self.nodes[node.name] = replace(node, allocated={name: amount for name, amount in held.items() if amount})

    def _load(self, name):
        return round(self.rng.uniform(0.6, 1.05) * self.nodes[name].allocated.get("cpu", 0), 2)

    def _plan(self):
        """The first jobs in line get new planned starts, and a tenth of them new nodes."""
        rng, now, before, self.plans = self.rng, int(self.at.timestamp()), self.plans, {}
        in_line = [key for keys in self._waiting.values() for key in keys if self.jobs[key].reason in (BEHIND, FIRST)]
        for place, key in enumerate(nlargest(PLANNED, in_line, key=self.priority.get)):
            names, width = self._members[self.jobs[key].queue], self.jobs[key].needs.nodes
            kept = key in before and rng.random() < 0.9
            nodes = before[key][1] if kept else fold(rng.sample(names, min(width, len(names))))
            self.plans[key] = now + 300 + 60 * place + rng.randrange(600), nodes
        first = {nodes for _, nodes in self.plans.values()}
        for name in {nodes for _, nodes in before.values()} ^ first:
            if name in self.nodes:
                self.nodes[name] = replace(self.nodes[name], planned=name in first)

    def _end_one(self):
        rng, running = self.rng, self._running
        place = rng.randrange(len(running))
        running[place], running[-1] = running[-1], running[place]
        job, code = self.jobs[running.pop()], int(rng.random() < 0.03)
        self._hold(job, -1)
        self.running_of.subtract(_owners(job))
        ended = {"ended_at": self.at, "exit_code": code, "placement": {name: {} for name in job.placement}}
        self.jobs[job.id] = replace(job, state="failed" if code else "completed", **ended)
        for key in self._dependants.pop(job.id, ()):
            self._queue_up(replace(self.jobs[key], dependencies=(), eligible_at=self.at))
        return job

    def _start_in_place_of(self, ended):
        """The largest of some waiting jobs that fits, or else one that has only just been submitted."""
        waiting, names = self._waiting[ended.queue], list(ended.placement)
        places = self.rng.sample(range(len(waiting)), min(60, len(waiting)))
        for place in sorted(places, key=lambda place: -self.jobs[waiting[place]].request["cpu"]):
            job = self.jobs[waiting[place]]
            allowed = all(self.running_of[each] < self.most_running.get(each, 2**30) for each in _owners(job))
            if allowed and job.time_limit_seconds < 172800 and self._start(job, names):
                del waiting[place]
                self._submit(self._draw(ended.queue))
                break
        else:
            owner = {"user": ended.user, "account": ended.account}
            job = replace(self._draw(ended.queue), request=ended.request, needs=ended.needs, **owner)
            if not self._start(job, names):
                return
        self.running_of.update(_owners(job))

    def advance(self, seconds):
        """One poll's changes, however long it takes."""
        rng, self.at, self.polls = self.rng, self.at + timedelta(seconds=seconds), self.polls + 1
        ended = [self._end_one() for _ in range(max(1, round(len(self._running) * TURNOVER)))]
        for job in ended:
            self._start_in_place_of(job)
        self._ended.append(ended)
        for job in self._ended.popleft() if len(self._ended) > POLLS_LISTED else ():
            del self.jobs[job.id]
        for name in rng.sample(list(self.nodes), len(self.nodes) // 3):
            self.load[name] = self._load(name)
        if self.polls % POLLS_PER_PRIORITY == 0:
            self.priority = {key: value + rng.randrange(1, 200) for key, value in self.priority.items()}
        self._plan()

    @property
    def limits(self):
        per_user = {"name": "MaxJobsPerUser", "qos": "normal", "per": "user", "reasons": (USER_LIMIT.raw,)}
        group = {"name": "GrpJobs", "account": LIMITED_ACCOUNT, "accounts": (LIMITED_ACCOUNT,), "per": "all"}
        return (
            Limit(resource=JOBS, allowed=self.most_running[LIMITED_USER], **per_user),
            Limit(resource=JOBS, allowed=self.most_running[LIMITED_ACCOUNT], reasons=(ACCOUNT_LIMIT.raw,), **group),
        )

    def observation(self):
        """As a reader gives it."""
        last, plans = self._last, self.plans.items()
        self._last = Observation(
            cluster=self.name,
            at=self.at,
            scheduler="slurm",
            nodes=revised(last.nodes, self.nodes),
            queues=self.queues,
            jobs=revised(last.jobs, self.jobs, last.jobs.keys() - self.jobs.keys()),
            moving=Moving(
                priority=dict(self.priority),
                planned_at={key: at for key, (at, _) in plans},
                planned_nodes={key: nodes for key, (_, nodes) in plans},
                load=dict(self.load),
            ),
            reservations={self.maintenance.name: self.maintenance},
            limits=last.limits or self.limits,
            policy=Policy(unit="core", backfills=True, exempt_qos=()),
        )
        return self._last


def _owners(job):
    return job.user, job.account


def associations():
    """Each account, with its users."""
    return {account_of(first): [f"user{first + each}" for each in range(8)] for first in range(0, USERS, 8)}

"""A generated busy cluster, in which 2% of the jobs change at each poll."""

import random
from datetime import timedelta

from msgspec.structs import replace

from schedwatch.model.observation import Job, Needs, Node, Observation, Queue
from schedwatch.model.reasons import Reason

GIB = 2**30
REASONS = [Reason("priority", "Priority")] * 7 + [
    Reason("no_resource", "Resources"),
    Reason("dependency", "Dependency"),
    Reason("limit_user", "QOSMaxJobsPerUserLimit"),
]
NEEDS = Needs(may_spread=True)


class Churn:
    """Every node is busy. Half the jobs wait, and a twentieth of all have waited for hours."""

    def __init__(self, name, nodes, jobs, at, seed=0):
        self.name, self.at, self._size = name, at, jobs
        self.rng = rng = random.Random(f"{name} {seed}")
        self._per_node = max(1, jobs // 2 // nodes)
        count = min(20, max(2, nodes // 100))
        self.queues = {
            name: Queue(name=name, max_seconds=172800) for name in (f"part{index}" for index in range(count))
        }
        self.nodes, self.jobs = {}, {}
        for index in range(nodes):
            queue = index * count // nodes
            capacity = {"cpu": 16 * self._per_node, "memory": 128 * self._per_node * GIB} | (
                {"gpu": 8} if queue % 4 == 1 else {}
            )
            name = f"{'gpu' if 'gpu' in capacity else 'cn'}{index:05}"
            self.nodes[name] = Node(
                name=name,
                state="up",
                queues=(f"part{queue}",),
                capacity=capacity,
                load=round(rng.uniform(0.7, 1) * capacity["cpu"], 2),
            )
        self._next_id, self._waiting, self._running, self._ended = 1_000_000, {name: [] for name in self.queues}, [], []
        for node in list(self.nodes.values()) * self._per_node:
            self._submit(node.queues[0])
            self._start(node.name)
        while len(self.jobs) < jobs:
            stalled = rng.random() < 0.1
            self._submit(rng.choice(list(self.queues)), hours_ago=rng.uniform(2, 9) if stalled else 0)

    def _submit(self, queue, hours_ago=0):
        rng, self._next_id = self.rng, self._next_id + 1
        at = (self.at - timedelta(hours=hours_ago)).replace(microsecond=0)
        # The stalled jobs are too wide for the gaps that the others leave.
        cpu = 16 * self._per_node if hours_ago else rng.choice((12, 14, 15, 16, 16, 16))
        user = int(rng.paretovariate(0.6)) % 400
        job = Job(
            id=str(self._next_id),
            state="pending",
            queue=queue,
            name=f"{rng.choice(('train', 'md', 'align', 'sweep', 'cfd'))}-{rng.getrandbits(32):x}",
            user=f"user{user}",
            account=f"project{user // 8}",
            qos="normal",
            priority=rng.randrange(10_000),
            submitted_at=at,
            eligible_at=at,
            time_limit_seconds=3600 * rng.choice((1, 4, 12, 24, 48)),
            request={"cpu": cpu, "memory": min(cpu, 16) * rng.choice((1, 2, 3, 4, 6, 8)) * GIB},
            needs=NEEDS,
            reason=rng.choice(REASONS[:8] if hours_ago else REASONS),
        )
        self.jobs[job.id] = job
        if not hours_ago:
            self._waiting[queue].append(job.id)

    def _hold(self, name, request, sign):
        node = self.nodes[name]
        self.nodes[name] = replace(
            node, allocated={key: node.allocated.get(key, 0) + sign * value for key, value in request.items()}
        )

    def _start(self, name):
        job = self.jobs[self._waiting[self.nodes[name].queues[0]].pop(0)]
        at = self.at.replace(microsecond=0)
        self.jobs[job.id] = replace(
            job, state="running", reason=None, priority=0, started_at=at, placement={name: job.request}
        )
        self._running.append(job.id)
        self._hold(name, job.request, 1)

    def advance(self, seconds):
        """Each turnover changes three jobs: one ends, one starts and one is submitted."""
        self.at += timedelta(seconds=seconds)
        rng, ended = self.rng, []
        for _ in range(round(self._size * 0.02 / 3)):
            place = rng.randrange(len(self._running))
            self._running[place], self._running[-1] = self._running[-1], self._running[place]
            job = self.jobs[self._running.pop()]
            (name,), code = job.placement, int(rng.random() < 0.02)
            state, at = "failed" if code else "completed", self.at.replace(microsecond=0)
            self.jobs[job.id] = replace(job, state=state, ended_at=at, exit_code=code, placement={name: {}})
            ended.append(job.id)
            self._hold(name, job.request, -1)
            self._submit(job.queue)
            self._start(name)
        self._ended.append(ended)
        for job_id in self._ended.pop(0) if len(self._ended) > 5 else ():
            del self.jobs[job_id]

    def observation(self):
        fields = {"nodes": dict(self.nodes), "queues": self.queues, "jobs": dict(self.jobs), "reservations": {}}
        return Observation(cluster=self.name, at=self.at, scheduler="slurm", **fields)

"""Seeded, synthetic histories of a busy cluster, each with one planted fault or one innocent look-alike.

A small scheduler of its own runs the cluster: strict order in each queue, first fit, and the vague
reasons that real schedulers give. It shares no logic with the diagnosis that it is there to score.
"""

import random
from dataclasses import dataclass

from msgspec.structs import replace

from schedwatch.model.hostlist import expand, fold
from schedwatch.model.observation import Queue
from schedwatch.model.reasons import Reason
from tests.support.world import GIB, World, minute

STEP_MINUTES = 2
FAULT_MINUTE = 60
USERS = [f"user{index}" for index in range(12)]


class Simulation(World):
    def __init__(self, seed):
        super().__init__(0)
        self.rng = rng = random.Random(seed)
        cpu = rng.choice((16, 32, 64))
        for index in range(rng.randint(12, 40)):
            self.add_node(f"c{index:02}", cpu=cpu, memory=cpu * 4 * GIB)
        for index in range(rng.randint(4, 10)):
            self.add_node(f"g{index:02}", ("gpu",), cpu=32, memory=256 * GIB, gpu=4)
        self.load = {"batch": rng.uniform(0.4, 0.9), "gpu": rng.uniform(0.5, 0.9)}
        self.pack = False
        self.scheduling = True
        # Hooks: how a job that starts will end, and what holds a waiting job back.
        self.doom = lambda job, nodes: None
        self.obstacle = lambda job: None
        self._fates = {}

    def members(self, queue):
        return [name for name, node in self.nodes.items() if queue in node.queues]

    def enqueue(self, request, queue="batch", minutes=None, user=None, needs=None, **fields):
        minutes = minutes or self.rng.uniform(6, 40)
        fields |= {"user": user or self.rng.choice(USERS), "time_limit_seconds": int(minutes * 90)}
        job = self.submit(request, None, queue=queue, needs=needs, **fields)
        self._fates[job] = minutes, 0
        return job

    def _arrivals(self):
        rng = self.rng
        for queue, resource, sizes in (("batch", "cpu", (2, 4, 8, 16)), ("gpu", "gpu", (1, 1, 2))):
            capacity = sum(self.nodes[name].capacity[resource] for name in self.members(queue))
            rate = self.load[queue] * capacity * STEP_MINUTES / (24 * sum(sizes) / len(sizes))
            backlog = sum(job.state == "pending" and job.queue == queue for job in self.jobs.values())
            for _ in range(int(rate * rng.uniform(0.5, 1.5) + rng.random()) if backlog < 150 else 0):
                size = rng.choice(sizes)
                cpu = size if queue == "batch" else 4 * size
                self.enqueue({"cpu": cpu, resource: size, "memory": cpu * rng.choice((1, 2, 4)) * GIB}, queue)

    def _finish(self):
        now = minute(self.now)
        for job in list(self.jobs.values()):
            if job.state == "running":
                minutes, code = self._fates[job.id]
                if (now - job.started_at).total_seconds() >= minutes * 60:
                    state = "failed" if code else "completed"
                    self.jobs[job.id] = replace(job, state=state, ended_at=now, exit_code=code)
            elif job.ended_at and (now - job.ended_at).total_seconds() > 300:
                del self.jobs[job.id]

    def _usable(self, name, job):
        node, ends = self.nodes[name], minute(self.now + job.time_limit_seconds / 60)
        booked = any(
            item.starts_at < ends and item.ends_at > minute(self.now) and name in expand(item.nodes)
            for item in self.reservations.values()
        )
        return node.state == "up" and not booked

    def _dispatch(self):
        free = {name: dict(node.capacity) for name, node in self.nodes.items()}
        for job in self.jobs.values():
            for name, share in job.placement.items() if job.state == "running" else ():
                for resource, amount in share.items():
                    free[name][resource] -= amount
        blocked, members = set(), {queue: self.members(queue) for queue in self.queues}
        for job in [job for job in self.jobs.values() if job.state == "pending"]:
            reason = self.obstacle(job) or ("priority" if job.queue in blocked or not self.scheduling else None)
            if not reason:
                share = {resource: amount // job.needs.nodes for resource, amount in job.request.items()}
                allowed = expand(job.needs.required_nodes) or members[job.queue]
                roomy = [
                    name
                    for name in allowed
                    if all(free[name].get(resource, 0) >= amount for resource, amount in share.items())
                    and self._usable(name, job)
                ]
                if len(roomy) >= job.needs.nodes:
                    self._start(
                        job,
                        (roomy if self.pack else self.rng.sample(roomy, len(roomy)))[: job.needs.nodes],
                        share,
                        free,
                    )
                    continue
                reason = "no_resource"
                # The head of the line keeps its place, unless it could never be planned.
                able = [
                    name for name in allowed if all(self.nodes[name].capacity.get(r, 0) >= a for r, a in share.items())
                ]
                if not job.needs.required_nodes and len(able) >= job.needs.nodes and job.name != "patient":
                    blocked.add(job.queue)
            if job.reason is None or job.reason.code != reason:
                self.jobs[job.id] = replace(job, reason=Reason(reason, reason))

    def _start(self, job, nodes, share, free):
        for name in nodes:
            for resource, amount in share.items():
                free[name][resource] -= amount
        background = (self._fates[job.id][0], self.rng.choice((1, 2, 137))) if self.rng.random() < 0.03 else None
        self._fates[job.id] = self.doom(job, nodes) or background or self._fates[job.id]
        self.jobs[job.id] = replace(
            job, state="running", reason=None, started_at=minute(self.now), placement=dict.fromkeys(nodes, share)
        )

    def live(self, minutes):
        for _ in range(int(minutes // STEP_MINUTES)):
            self._arrivals()
            # Sometimes the poll falls between jobs ending and the scheduler's next pass.
            for phase in (
                self.rng.sample([self._finish, self._dispatch], 2)
                if self.rng.random() < 0.2
                else [self._finish, self._dispatch]
            ):
                phase()
            self.error = "timeout" if self.rng.random() < 0.02 and not self.error else None
            self.run(STEP_MINUTES, every=STEP_MINUTES)

    def evict(self, nodes):
        self.jobs = {
            key: job for key, job in self.jobs.items() if job.state != "running" or set(nodes).isdisjoint(job.placement)
        }


@dataclass(frozen=True)
class Planted:
    scenario: str
    cause: str = ""
    culprit: str = ""
    # A notice that is only `info` does not count as finding it.
    must_warn: bool = False

    def found_in(self, notice):
        told = notice.kind != "resolved" and not (self.must_warn and notice.severity == "info")
        return told and notice.scenario == self.scenario and notice.at >= minute(FAULT_MINUTE)

    def explained_by(self, notice):
        evidence = notice.evidence
        match self.scenario:
            case "pend_stall":
                return evidence["causes"][0]["cause"] == self.cause and notice.scope == self.culprit
            case "exit_burst":
                return (evidence["cause"], evidence.get("culprit", "")) == (self.cause, self.culprit)
            case "util_skew":
                return evidence["measure"] == self.cause
            case "no_data":
                return evidence["cause"] == self.cause
        return notice.nodes == self.culprit


def nodes_fail(sim):
    nodes = sim.rng.sample(sim.members("batch"), sim.rng.randint(1, 3))
    sim.evict(nodes)
    sim.drain(*nodes, state=sim.rng.choice(("drained", "down", "unresponsive")))
    sim.live(20)
    return Planted("worker_health", culprit=fold(nodes))


def drained_nodes_starve_a_queue(sim):
    nodes = sim.members("gpu")[sim.rng.randint(0, 1) :]
    sim.evict(nodes)
    sim.drain(*nodes, reason="Xid 79")
    sim.live(180)
    return Planted("pend_stall", "nodes_unhealthy", "gpu")


def queue_is_left_closed(sim):
    sim.queues["gpu"] = Queue(name="gpu", state="closed")
    said = sim.rng.choice(("queue_closed", "priority"))
    sim.obstacle = lambda job: said if job.queue == "gpu" else None
    sim.live(90)
    return Planted("pend_stall", "queue_closed", "gpu")


def quota_is_too_low(sim):
    sim.obstacle = lambda job: "limit_global" if job.queue == "gpu" else None
    sim.live(90)
    return Planted("pend_stall", "quota", "gpu")


def request_never_fits(sim):
    sim.enqueue(sim.rng.choice(({"cpu": 4, "gpu": 8}, {"cpu": 4, "gpu": 1, "memory": 900 * GIB})), "gpu")
    sim.live(70)
    return Planted("pend_stall", "never_fits", "gpu")


def gpus_are_in_pieces(sim):
    sim.evict(sim.members("gpu"))
    sim.jobs = {key: job for key, job in sim.jobs.items() if job.queue != "gpu"}
    sim.load["gpu"] = 0.05
    for name in sim.members("gpu"):
        sim.enqueue({"cpu": 4, "gpu": 1}, "gpu", minutes=900, needs={"required_nodes": name})
    sim.enqueue({"cpu": 4, "gpu": 4}, "gpu", name="patient")
    sim.live(70)
    return Planted("pend_stall", "fragmented", "gpu")


def scheduler_stops(sim):
    sim.scheduling = False
    sim.live(80)
    return Planted("pend_stall", "not_started", "batch")


def node_eats_jobs(sim):
    node = sim.members("batch")[0]
    sim.evict([node])
    sim.pack = True
    sim.doom = lambda job, nodes: (0, sim.rng.choice((1, 7))) if node in nodes else None
    for _ in range(10):
        for _ in range(sim.rng.randint(5, 9)):
            sim.enqueue({"cpu": 2})
        sim.live(2)
    return Planted("exit_burst", "node", node, must_warn=True)


def _submit_batch(sim, name, size, array="", cpu=2, **fields):
    for index in range(size):
        sim.enqueue({"cpu": cpu}, name=name, **fields, **({"id": f"{array}_{index}", "array": array} if array else {}))


def _make_room(sim, nodes):
    """Empties these nodes and the queue, so that the jobs of a story start at once."""
    sim.evict(nodes)
    sim.jobs = {key: job for key, job in sim.jobs.items() if job.state != "pending"}
    sim.load["batch"] = 0


def one_array_feeds_a_black_hole(sim):
    nodes = sim.members("batch")
    node = sim.rng.choice(nodes)
    _make_room(sim, [node, *sim.rng.sample(nodes, 3)])
    sim.doom = lambda job, nodes: (0, 1) if node in nodes else None
    _submit_batch(sim, "sweep", sim.rng.randint(300, 600), "900000", user=sim.rng.choice(USERS))
    sim.live(20)
    return Planted("exit_burst", "node", node, must_warn=True)


def node_eats_jobs_under_a_flood(sim):
    node = sim.members("batch")[0]
    _make_room(sim, sim.members("batch")[:8])
    sim.pack = True
    sim.doom = lambda job, nodes: (0, 1) if node in nodes or job.name == "broken" else None
    for _ in range(10):
        for _ in range(sim.rng.randint(10, 14)):
            sim.enqueue({"cpu": 1})
        _submit_batch(sim, "broken", sim.rng.randint(60, 100), cpu=1, user="careless")
        sim.live(2)
    return Planted("exit_burst", "node", node, must_warn=True)


def user_submits_a_broken_batch(sim):
    user, array = sim.rng.choice(USERS), sim.rng.choice(("", "900000"))
    sim.doom = lambda job, nodes: (0, 1) if job.name == "broken" else None
    _submit_batch(sim, "broken", sim.rng.randint(60, 200), array, cpu=1, user=user)
    sim.live(30)
    return Planted("exit_burst", *(("array", array) if array else ("user", user)))


def shared_storage_breaks(sim):
    codes = sim.rng.choice(((127,), (1,), (1, 2, 5)))
    sim.doom = lambda job, nodes: (0, sim.rng.choice(codes))
    sim.load["batch"] *= 1.5
    sim.live(40)
    return Planted("exit_burst", *(("exit_code", "exit code 127") if codes == (127,) else ("cluster",)), must_warn=True)


def node_is_overbooked(sim):
    node = sim.rng.choice(sim.members("batch"))
    for _ in range(2):
        job = sim.start(node, {"cpu": sim.nodes[node].capacity["cpu"] * 3 // 4}, started_at=minute(sim.now))
        sim._fates[job] = 60, 0
    sim.live(10)
    return Planted("overcommit", culprit=node)


def work_is_pinned_to_a_few_nodes(sim):
    sim.load["batch"] = 0
    nodes = sim.members("batch")
    for name in nodes[: len(nodes) // 2] * 2:
        sim.enqueue({"cpu": sim.nodes[name].capacity["cpu"]}, minutes=300, needs={"required_nodes": name})
    sim.live(110)
    return Planted("util_skew", "cpu")


def controller_dies(sim):
    sim.error = "connection refused"
    sim.run(sim.rng.randint(6, 30), every=STEP_MINUTES)
    return Planted("no_data", "unreadable")


def ordinary_day(sim):
    sim.live(180)


def full_but_moving(sim):
    sim.load = {"batch": 1.4, "gpu": 1.6}
    sim.live(240)


def packed(sim):
    sim.pack = True
    sim.load = {"batch": sim.rng.uniform(0.3, 0.6), "gpu": 0.4}
    sim.live(180)


def wide_job_gathers_nodes(sim):
    nodes = sim.members("batch")
    for name in nodes[: len(nodes) // 3]:
        sim.enqueue({"cpu": sim.nodes[name].capacity["cpu"] - 2}, minutes=130, needs={"required_nodes": name})
    sim.live(30)
    sim.enqueue({"cpu": sim.nodes[nodes[0]].capacity["cpu"] * len(nodes)}, needs={"nodes": len(nodes)})
    sim.live(210)


def maintenance(sim):
    sim.reserve(fold(sim.nodes), sim.now + 70, sim.now + 190, maintenance=True)
    for _ in range(5):
        sim.enqueue({"cpu": 4}, minutes=300, name="patient")
    sim.live(70)
    sim.set(*sim.nodes, state="maintenance")
    sim.live(120)
    sim.repair(*sim.nodes)
    sim.live(60)


def rolling_reboot(sim):
    for name in sim.members("batch")[:12]:
        sim.evict([name])
        for state in ("maintenance", "starting", "up"):
            sim.set(name, state=state)
            sim.live(4)


def cloud_scales_down(sim):
    sim.load["batch"] = 0.1
    for _ in range(60):
        busy = {name for job in sim.jobs.values() if job.state == "running" for name in job.placement}
        waiting = any(job.state == "pending" and job.queue == "batch" and job.reason for job in sim.jobs.values())
        for name in sim.members("batch"):
            state = sim.nodes[name].state
            wake = {"powered_off": "starting" if waiting else state, "starting": "up"}
            sim.set(name, state=wake.get(state, "up" if name in busy or waiting else "powered_off"))
        sim.live(2)


def one_users_typo(sim):
    sim.enqueue({"cpu": 4, "memory": 4000 * GIB})
    sim.doom = lambda job, nodes: (0, 127) if job.name == "typo" else None
    for _ in range(sim.rng.randint(2, 5)):
        sim.enqueue({"cpu": 1}, user="user0", name="typo")
    sim.live(120)


def user_pins_failing_jobs(sim):
    user, pin = sim.rng.choice(USERS), {"required_nodes": sim.rng.choice(sim.members("batch"))}
    sim.doom = lambda job, nodes: (0, 1) if job.needs.required_nodes else None
    for _ in range(10):
        _submit_batch(sim, "", sim.rng.randint(5, 15), cpu=1, user=user, needs=pin)
        sim.live(4)


def broken_array_lands_on_one_node(sim):
    sim.evict(sim.members("batch")[:1])
    sim.pack = True
    sim.doom = lambda job, nodes: (0, 1) if job.array else None
    for array in ("900000", "900001", "900002"):
        _submit_batch(sim, "", sim.rng.randint(12, 16), array, cpu=1, user="user0")
        sim.live(6)
    sim.live(20)


FAULTS = [
    *(nodes_fail, drained_nodes_starve_a_queue, queue_is_left_closed, quota_is_too_low, request_never_fits),
    *(gpus_are_in_pieces, scheduler_stops, node_eats_jobs, user_submits_a_broken_batch, shared_storage_breaks),
    *(node_is_overbooked, work_is_pinned_to_a_few_nodes, controller_dies),
    *(one_array_feeds_a_black_hole, node_eats_jobs_under_a_flood),
]
LOOK_ALIKES = [
    *(ordinary_day, full_but_moving, packed, wide_job_gathers_nodes, maintenance, rolling_reboot),
    *(cloud_scales_down, one_users_typo, user_pins_failing_jobs, broken_array_lands_on_one_node),
]


def play(story, seed):
    sim = Simulation(f"{story.__name__} {seed}")
    sim.live(FAULT_MINUTE)
    return story(sim), sim.notices


def score_fault(story, seed):
    """Whether it was found, and whether the first notice of it gave the planted cause."""
    planted, notices = play(story, seed)
    told = [notice for notice in notices if planted.found_in(notice)]
    if planted.scenario == "pend_stall":
        told = [notice for notice in told if notice.scope == planted.culprit]
    return bool(told), bool(told) and planted.explained_by(told[0])


def false_alarms(story, seed):
    return [notice for notice in play(story, seed)[1] if notice.severity != "info"]

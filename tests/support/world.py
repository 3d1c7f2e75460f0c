"""Builds clusters by hand, and plays them through the pipeline on simulated time."""

import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.explain.diagnosis import describe_cause
from schedwatch.analysis.snapshot import build_snapshot
from schedwatch.config.loading import parse_config
from schedwatch.model.observation import Job, Needs, Node, Observation, Policy, Queue, Reservation
from schedwatch.model.reasons import Reason
from schedwatch.model.words import Clock
from schedwatch.replay.pipeline import Pipeline

START = datetime(2026, 9, 11, 6, tzinfo=UTC)
GIB = 2**30


def minute(count):
    return START + timedelta(minutes=count)


def configure(toml=""):
    return parse_config(tomllib.loads(toml), Path(), Path())


class World:
    """A cluster whose nodes' allocations follow its running jobs."""

    def __init__(self, nodes=8, cpu=16, toml="", name="alpha"):
        self.name, self.now = name, 0
        self.nodes, self.jobs, self.reservations = {}, {}, {}
        self.queues = {"batch": Queue(name="batch")}
        self.error = None
        self.extras = {}
        self.pipeline = Pipeline(configure(toml).rules_of)
        self.notices, self.decisions = [], []
        self._ids = 0
        for index in range(1, nodes + 1):
            self.add_node(f"n{index}", cpu=cpu)

    @classmethod
    def of(cls, *nodes, queue=(), policy=(), **extras):
        """n1, n2 and so on, each from its capacity, its other fields, and what a job of bob's has `used` there."""
        world = cls(0)
        world.queues["batch"] = Queue(name="batch", **dict(queue))
        world.extras = {"policy": Policy(**dict(policy)), **extras}
        for index, node in enumerate(nodes, 1):
            fields, capacity = _split(node, Node)
            name, used = f"n{index}", capacity.pop("used", None)
            world.add_node(name, fields.get("queues", ("batch",)), **capacity)
            world.set(name, **fields)
            if used:
                world.start(name, used, id=f"r{index}", user="bob")
        return world

    def add_node(self, name, queues=("batch",), state="up", **capacity):
        self.nodes[name] = Node(name=name, state=state, queues=queues, capacity=capacity)
        for queue in queues:
            self.queues.setdefault(queue, Queue(name=queue))

    def set(self, *names, **fields):
        for name in names:
            self.nodes[name] = replace(self.nodes[name], **fields)

    def drain(self, *names, reason="bad DIMM", state="drained"):
        self.set(*names, state=state, reason=reason, reason_at=minute(self.now))

    def repair(self, *names):
        self.set(*names, state="up", reason="", reason_at=None)

    def reserve(self, nodes, start, end, maintenance=False, name="booked"):
        self.reservations[name] = Reservation(
            name=name, nodes=nodes, starts_at=minute(start), ends_at=minute(end), maintenance=maintenance
        )

    def add(self, **fields):
        self._ids += 1
        job = Job(**{"id": str(self._ids), "queue": "batch", "user": "ada", **fields})
        self.jobs[job.id] = job
        return job.id

    def submit(self, request=None, reason="no_resource", waited=0, needs=None, **fields):
        return self.add(
            state="pending",
            request={"cpu": 4} if request is None else request,
            reason=Reason(reason, reason) if isinstance(reason, str) else reason,
            submitted_at=minute(self.now - waited),
            needs=Needs(**needs or {}),
            **fields,
        )

    def ask(self, reason="priority", waited=0, **asked):
        """Submits a job from its resources, its needs and its other fields, all together."""
        needs, rest = _split(asked, Needs)
        fields, request = _split(rest, Job)
        return self.jobs[self.submit(request, reason, waited, needs, **fields)]

    def why(self, **asked):
        """The diagnosis of such a job, which must agree with the verdict that it gets among all that wait."""
        job = self.ask(**asked)
        found, analysis = self.analysis().diagnose(job), self.analysis()
        verdict = analysis.causes(analysis.job_index.pending)[job.id]
        assert (verdict.cause, verdict.proven) == (found.cause, found.proven)
        del self.jobs[job.id]
        return found

    def tell(self, **asked):
        found = self.why(**asked)
        return found.cause, describe_cause(found, Clock(minute(self.now)))

    def start(self, node, request=None, **fields):
        request = request or {"cpu": 4}
        return self.add(state="running", request=request, placement={node: request}, **fields)

    def fill(self, *names):
        return [self.start(name, self.nodes[name].capacity) for name in names or self.nodes]

    def end(self, count=1, node="n1", state="failed", exit_code=1, **fields):
        for _ in range(count):
            self.add(state=state, ended_at=minute(self.now), placement={node: {}}, exit_code=exit_code, **fields)

    def observation(self):
        at = minute(self.now)
        if self.error:
            return Observation(cluster=self.name, at=at, error=self.error)
        held = {}
        for job in self.jobs.values():
            for node, share in job.placement.items() if job.state == "running" else ():
                for resource, amount in share.items():
                    held.setdefault(node, {})[resource] = held.get(node, {}).get(resource, 0) + amount
        nodes = {
            name: replace(node, allocated=node.allocated or held.get(name, {})) for name, node in self.nodes.items()
        }
        fields = {"queues": dict(self.queues), "jobs": dict(self.jobs), "reservations": dict(self.reservations)}
        return Observation(cluster=self.name, at=at, nodes=nodes, **fields | self.extras)

    def analysis(self):
        return Analysis(self.observation(), self.pipeline.rules_of(self.name).snapshot)

    def state(self):
        return build_snapshot(self.observation(), self.pipeline.rules_of(self.name).snapshot).state

    def diagnose(self, job_id):
        found = self.analysis().diagnose(self.jobs[job_id])
        return found.cause, describe_cause(found, Clock(minute(self.now))), found.proven

    def run(self, minutes=1, every=1):
        """Polls for this long, and returns the notices that it gave."""
        before, end = len(self.notices), self.now + minutes
        while self.now < end:
            judgement = self.pipeline.step(self.observation()).judgement
            self.notices += judgement.notices
            self.decisions = judgement.decisions
            self.now += every
        return self.notices[before:]

    def decision(self, scenario):
        return next(decision for decision in self.decisions if decision.scenario == scenario)


def _split(values, record):
    """Those that are fields of the record, and the others."""
    own = {name: value for name, value in values.items() if name in record.__struct_fields__}
    return own, {name: value for name, value in values.items() if name not in own}


def brief(notices):
    return [(notice.scenario, notice.kind, notice.severity) for notice in notices]


def text(notice):
    return "\n".join((notice.summary, *notice.details))

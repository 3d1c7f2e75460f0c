"""What a feed has said of one cluster so far."""

import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from schedwatch.ingest.records import Refusals
from schedwatch.ingest.schedulers.feed.format import (
    RECORDED_FIELDS,
    Line,
    Patch,
    RecordT,
    merge,
    read_reason,
    unknown_fields,
)
from schedwatch.model.codec import UnreadableError
from schedwatch.model.hostlist import RESERVED_CHARACTERS, expand
from schedwatch.model.observation import ENDED, Job, Node, Observation, Queue, Resources
from schedwatch.model.words import clip

# An ended job stays listed this long after it was last mentioned. Ingest remembers its exit for longer.
_KEEP_ENDED = timedelta(minutes=5)
_MAX_REMEMBERED_ENDS = 20_000
_MAX_NAME = 255
_ARRAY_TASK = re.compile(r"(.+)\[\d+\]")
_PLACED = ("running", "suspended")


class FeedState:
    def __init__(self, cluster: str, keep_ended: timedelta = _KEEP_ENDED) -> None:
        self._keep_ended = keep_ended
        # Its dicts are changed in place, and copied into each observation.
        self._known = Observation(cluster=cluster, at=datetime.min.replace(tzinfo=UTC), scheduler="feed")
        self._latest: datetime | None = None
        self.at = self._known.at
        self._error: tuple[str, str] | None = None
        self._is_recording = False
        self._mentioned: dict[tuple[type, str], datetime] = {}
        self._ends: OrderedDict[str, datetime] = OrderedDict()
        self._expiring: OrderedDict[str, datetime] = OrderedDict()
        self._shares: dict[str, dict[str, Resources]] = defaultdict(dict)
        self._own_allocation: set[str] = set()
        self._stale_nodes: set[str] = set()
        self._ignored: set[str] = set()
        self._refusals = Refusals()
        # What was wrong with the last line, if it was taken at all.
        self.problems: list[str] = []

    def apply(self, line: Line) -> Observation:
        self.take(line)
        return self.observation()

    def take(self, line: Line) -> None:
        """Raises UnreadableError, with nothing changed, if the line as a whole is unusable."""
        self.problems, self._refusals = [], Refusals()
        header = self._header(line)
        late = self._latest is not None and line.at < self._latest
        # Detect needs each look to be later than the last.
        self.at = max(line.at, self.at + timedelta(microseconds=1))
        self._error = None if line.error is None else (line.error or "unknown", header.get("scheduler", "feed"))
        if line.error is None and not (late and line.full):
            self._merge(line, header, late)

    def observation(self) -> Observation:
        known = self._known
        if self._error:
            return Observation(cluster=known.cluster, at=self.at, error=self._error[0], scheduler=self._error[1])
        return replace(
            known,
            at=self.at,
            nodes=dict(known.nodes),
            queues=dict(known.queues),
            jobs=dict(known.jobs),
            reason_logs=dict(known.reason_logs),
            earlier_exits=dict(known.earlier_exits),
            refused=known.refused + self._refusals.count,
            refusal=known.refusal or self._refusals.first,
        )

    def resume(self, last: Observation) -> None:
        """Goes on from a stored observation, for a scheduler that has pushed only changes since."""
        self._known = Observation(
            cluster=last.cluster,
            at=last.at,
            scheduler="feed",
            nodes=dict(last.nodes),
            queues=dict(last.queues),
            reservations=last.reservations,
        )
        for job in last.jobs.values():
            self._keep(job)
            if job.ended_at:
                self._ends[job.id] = self._expiring[job.id] = job.ended_at
        self._stale_nodes.update(last.nodes)
        self._derive_allocations()
        self._own_allocation = {name for name, node in last.nodes.items() if node != self._known.nodes[name]}
        self._known.nodes.update(last.nodes)

    @property
    def refused_any(self) -> bool:
        """Of the last line's records."""
        return self._refusals.count > 0

    def ignore(self, keys: set[str], where: str) -> None:
        if fresh := sorted(key for key in keys if f"{where} {key}" not in self._ignored and len(self._ignored) < 100):
            self._ignored.update(f"{where} {key}" for key in fresh)
            self.problems.append(f"{where} has no field {clip(', '.join(fresh))}; it is ignored")

    def _header(self, line: Line) -> dict[str, Any]:
        try:
            given = {**(line.recorded or {}), "cluster": self._known.cluster, "at": line.at}
            recorded = msgspec.convert(given, Observation)
            header = {name: getattr(recorded, name) for name in line.recorded or () if name in RECORDED_FIELDS}
            if line.diagnostics is not None:
                header["diagnostics"] = line.diagnostics
            if line.reservations is not None:
                header["reservations"] = {item.name: item for item in line.reservations}
            for reservation in (header.get("reservations") or {}).values():
                expand(reservation.nodes)
        except ValueError as error:
            raise UnreadableError(str(error)) from None
        return header

    def _merge(self, line: Line, header: dict[str, Any], late: bool) -> None:
        before = self._known
        if line.full:
            self._known = Observation(cluster=before.cluster, at=line.at, scheduler="feed")
            self._is_recording = line.recorded is not None
            for index in (self._mentioned, self._expiring, self._shares, self._own_allocation):
                index.clear()
        self._known.reason_logs.update(header.pop("reason_logs", {}))
        self._known.earlier_exits.update(header.pop("earlier_exits", {}))
        if not late:
            self._latest = line.at
            self._known = replace(self._known, **header)
            for collection, keys in line.removed.items():
                for key in keys:
                    self._remove(collection, key)
        self._each(Queue, "name", line.queues, line.at, self._merge_queue)
        self._each(Node, "name", line.nodes, line.at, self._merge_node)
        self._each(Job, "id", line.jobs, line.at, lambda key, patch: self._merge_job(key, patch, line.at, before))
        if not self._is_recording:
            self._expire(line.at)
            self._derive_allocations()

    def _each(
        self, kind: type[RecordT], key_field: str, patches: list[Any], at: datetime, take: Callable[[str, Patch], None]
    ) -> None:
        what = kind.__name__.lower()
        for position, patch in enumerate(patches, 1):
            key = patch.get(key_field) if isinstance(patch, dict) else None
            try:
                if type(key) is int:
                    key = patch[key_field] = str(key)
                if not isinstance(key, str) or not 0 < len(key) <= _MAX_NAME:
                    raise ValueError(f"it needs `{key_field}`, a string of 1 to {_MAX_NAME} characters")
                if not self._is_recording:
                    # A line that is sent again must not undo what later lines have said.
                    if self._mentioned.get((kind, key), at) > at:
                        continue
                    self._mentioned[kind, key] = at
                    if unknown := unknown_fields(kind, patch) - {"pending_reason"}:
                        self.ignore(unknown, f"a {what}")
                take(key, patch)
            except ValueError as error:
                problem = f"{what} {clip(key) if isinstance(key, str) else f'record {position}'} is refused: {error}"
                self._refusals.add(problem)
                self.problems.append(problem)

    def _merge_queue(self, name: str, patch: Patch) -> None:
        self._known.queues[name] = merge(Queue, self._known.queues.get(name), patch)

    def _merge_node(self, name: str, patch: Patch) -> None:
        if not RESERVED_CHARACTERS.isdisjoint(name):
            raise ValueError("a node's name cannot hold a comma or a bracket")
        self._known.nodes[name] = merge(Node, self._known.nodes.get(name), patch)
        if patch.get("allocated") is not None:
            self._own_allocation.add(name)
        elif "allocated" in patch:
            self._own_allocation.discard(name)
        self._stale_nodes.add(name)

    def _merge_job(self, job_id: str, patch: Patch, at: datetime, before: Observation) -> None:
        old = self._known.jobs.get(job_id)
        if "pending_reason" in patch:
            patch["reason"] = read_reason(patch.pop("pending_reason"))
        job = merge(Job, old, patch)
        if "needs" in patch:
            expand(job.needs.required_nodes)
            expand(job.needs.excluded_nodes)
        if not self._is_recording:
            job = self._complete(job, patch, at, old or before.jobs.get(job_id))
            self._unplace(old)
        self._keep(job)

    def _keep(self, job: Job) -> None:
        self._known.jobs[job.id] = job
        if job.state in _PLACED and not self._is_recording:
            for node, share in job.placement.items():
                self._shares[node][job.id] = share
            self._stale_nodes.update(job.placement)

    def _complete(self, job: Job, given: Patch, at: datetime, was: Job | None) -> Job:
        """Fills in what a pushing scheduler may leave unsaid."""
        if job.state == "running" and not job.placement:
            if was is None:
                raise ValueError("it claims to run, but has no placement")
            self.problems.append(f"job {clip(job.id)} claims to run, but has no placement; it stays {was.state}")
            return was
        fill: Patch = {}
        if not job.array and (task := _ARRAY_TASK.fullmatch(job.id)):
            fill["array"] = task[1]
        if job.submitted_at is None:
            fill["submitted_at"] = was.submitted_at if was else at
        if was and job.state == "pending" and was.state != "pending":
            fill |= {"placement": {}, "started_at": None, "exit_code": None, "signal": None, "failure": None}
            fill["eligible_at"] = job.eligible_at if "eligible_at" in given else at
        elif was and job.state != "pending" and job.started_at is None and job.placement:
            fill["started_at"] = at if was.state == "pending" else was.started_at
        if job.state != "pending" and job.reason:
            fill["reason"] = None
        if job.state in ENDED:
            fill["ended_at"] = self._ends[job.id] = job.ended_at or self._ends.get(job.id, at)
            self._expiring[job.id] = at
            self._expiring.move_to_end(job.id)
        elif job.id in self._ends or job.ended_at:
            fill["ended_at"] = None
            self._ends.pop(job.id, None)
            self._expiring.pop(job.id, None)
        return replace(job, **fill) if fill else job

    def _unplace(self, job: Job | None) -> None:
        if job and job.state in _PLACED:
            for node in job.placement:
                self._shares[node].pop(job.id, None)
            self._stale_nodes.update(job.placement)

    def _remove(self, collection: str, key: str) -> None:
        removed = getattr(self._known, collection).pop(key, None)
        self._mentioned.pop((type(removed), key), None)
        if isinstance(removed, Job) and collection == "jobs":
            self._unplace(removed)
            self._expiring.pop(key, None)
        elif isinstance(removed, Node):
            self._own_allocation.discard(key)

    def _expire(self, at: datetime) -> None:
        oldest = at - self._keep_ended
        while self._expiring and next(iter(self._expiring.values())) < oldest:
            self._remove("jobs", self._expiring.popitem(last=False)[0])
        while len(self._ends) > max(_MAX_REMEMBERED_ENDS, len(self._expiring)):
            self._ends.popitem(last=False)

    def _derive_allocations(self) -> None:
        """Afresh from the jobs, never by adding up changes, so a job that is pushed twice counts once."""
        nodes = self._known.nodes
        for name in self._stale_nodes - self._own_allocation:
            if name in nodes:
                held: Resources = {}
                for share in self._shares[name].values():
                    for resource, amount in share.items():
                        held[resource] = held.get(resource, 0) + amount
                nodes[name] = replace(nodes[name], allocated=held)
        self._stale_nodes.clear()

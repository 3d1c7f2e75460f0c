import re
from collections import OrderedDict
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import filterfalse
from operator import attrgetter
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from schedwatch.feed import records
from schedwatch.feed.allocations import Allocations
from schedwatch.feed.exact import ExactLine, after_lines
from schedwatch.feed.format import Line, ParsedLine, Patch, digest_of
from schedwatch.feed.missing_data import MissingData
from schedwatch.feed.order import REORDERING, LineOrder, Place
from schedwatch.feed.records import KEY_FIELD, KINDS, Kind, merge, plain_spelling
from schedwatch.feed.revisions import Revisions
from schedwatch.model.observation import ENDED, Job, Node, Observation, Queue
from schedwatch.model.packed_parts import COLLECTIONS
from schedwatch.model.words import clip, duration

# An ended job stays listed this long after it was last mentioned. Ingest remembers its exit for longer.
_KEEP_ENDED = timedelta(minutes=5)
_MAX_REMEMBERED_ENDS = 20_000
_MAX_NOTES = 100
_ARRAY_TASK = re.compile(r"(.+)\[\d+\]")
_NEVER = datetime.min.replace(tzinfo=UTC)
_COLLECTION_OF = {kind: collection for collection, kind in KINDS.items()}


class FeedState:
    """What a feed's lines have said about one cluster so far."""

    def __init__(self, cluster: str, keep_ended: timedelta = _KEEP_ENDED) -> None:
        self._keep_ended = keep_ended
        # Its dicts are changed in place, and each change is told to `_revisions`.
        self._known = Observation(cluster=cluster, at=_NEVER, scheduler="feed")
        self._revisions, self._allocations = Revisions(self._known), Allocations()
        # It stands in for `_known` while the lines are those of a recording in format 2.
        self._exact: Observation | None = None
        # By the digest of its text, each node and job of the last full line that the same text would give again.
        self._settled: dict[Kind, dict[int, Any]] = {}
        self.order, self.missing_data = LineOrder(), MissingData()
        # Together these increase with every line.
        self.clock_steps, self.at = 0, _NEVER
        self._unrecorded_steps = 0
        # Whether what is known goes back to a full line.
        self.has_base = False
        # Counts the lines that changed anything, and the losses.
        self.revision = 0
        self.error: tuple[str, str] | None = None
        self._is_recording = self._is_live = False
        # When each record was last changed, if that was after the last full line.
        self._mentioned: dict[tuple[Kind, str], datetime] = {}
        self._full_at = _NEVER
        self._ends: OrderedDict[str, datetime] = OrderedDict()
        self._expiring: OrderedDict[str, datetime] = OrderedDict()
        # The queues' names by their plain spelling, whether they are listed or only named by nodes.
        self._queue_names: dict[str, str] = {}
        self._respellings = 0
        self._notes: list[str] = []
        self._noted: set[str] = set()
        # What was wrong with the last line, if it was taken at all, and whether that cost a record.
        self.problems: list[str] = []
        self.refused_any = False

    def apply(self, parsed: ParsedLine) -> Observation:
        """For a file of the past."""
        self.take(parsed)
        return self.observation()

    def take(self, parsed: ParsedLine, now: datetime | None = None, written_at: datetime | None = None) -> Place:
        """Raises UnreadableError, with nothing changed, if the line as a whole is unusable.

        A live line comes with our clock, and with the time to take for it if its own is in doubt.
        """
        line, header = parsed.line, records.read_recorded(parsed.line)
        self.problems, self.refused_any, self._notes, self._is_live = [], False, list(parsed.notes), now is not None
        recorded_steps, latest = header.pop("clock_steps", None), self.order.latest or line.at
        place, lines = self.order.place(line, parsed.digest, now)
        if recorded_steps is not None and place != "repeat":
            # Each line of a recording builds on the one before, whatever its clock did.
            place, lines, self.order.latest = "next", [line], line.at
            self._unrecorded_steps = max(self._unrecorded_steps, self.clock_steps + (line.at < latest) - recorded_steps)
            self._advance(recorded_steps + self._unrecorded_steps, line.at)
        elif place == "set_back":
            step = duration(latest - line.at)
            self.problems.append(f"`at` goes back by {step}, which is taken for a change of clock")
            self._advance(self.clock_steps + 1, line.at)
            self._set_back(written_at or line.at)
        else:
            self._advance(self.clock_steps, line.at if place == "next" else _NEVER)
        for each in lines:
            if place != "late":
                self.error = None if each.error is None else (each.error or "unknown", header.get("scheduler", "feed"))
            if each.error is None and parsed.exact:
                self._take_exact(parsed.exact)
            elif each.error is None:
                self._merge(each, header, written_at or each.at, late=place == "late")
        for note in self._notes:
            if note not in self._noted and len(self._noted) < _MAX_NOTES:
                self._noted.add(note)
                self.problems.append(note)
        return place

    def note_lost_lines(self, cause: str) -> None:
        """From here to the next full line, what is known may be out of date."""
        self.revision += 1
        missing = self.missing_data
        missing.of_lines = missing.of_lines or f"changes may be missing until the next full line, because {cause}"

    def observation(self) -> Observation:
        known, missing = self._exact or self._known, self.missing_data
        if self.error:
            error, scheduler = self.error
            return Observation(
                cluster=known.cluster, at=self.at, clock_steps=self.clock_steps, error=error, scheduler=scheduler
            )
        return replace(
            self._last_good(),
            at=self.at,
            clock_steps=self.clock_steps,
            refused=known.refused + len(missing),
            refused_jobs=known.refused_jobs + missing.jobs,
            refusal=known.refusal or missing.first,
        )

    def resume(self, last: Observation, last_line_at: datetime | None) -> None:
        """Goes on from a stored observation, for a scheduler that has pushed only changes since."""
        last = last.merged()
        self._known = Observation(cluster=last.cluster, at=last.at, scheduler="feed", reservations=last.reservations)
        self._known = replace(self._known, diagnostics=last.diagnostics, health=last.health)
        for collection in KINDS:
            self._put_all(collection, getattr(last, collection))
        self.has_base, self.order.latest, self._full_at = True, last_line_at, last_line_at or _NEVER
        named = {queue for node in last.nodes.values() for queue in node.queues}
        self._queue_names = {plain_spelling(name): name for name in (*named, *last.queues)}
        for position in range(last.refused):
            self.missing_data.add(last.refusal, Job if position < last.refused_jobs else None)
        for job in last.jobs.values():
            self._allocations.add(job)
            if job.ended_at:
                self._ends[job.id] = self._expiring[job.id] = job.ended_at
        allocations = self._allocations
        allocations.own = {name for name, node in last.nodes.items() if node.allocated != allocations.on(name)}
        allocations.changed.clear()

    def _last_good(self) -> Observation:
        return self._exact or self._revisions.next(self._known, None if self._is_recording else self._allocations)

    def _take_exact(self, line: ExactLine) -> None:
        self._exact, self.revision = after_lines(self._last_good(), [line]), self.revision + 1
        if line.full:
            self.has_base, self.missing_data = True, MissingData()

    def _leave_exact(self, exact: Observation) -> None:
        """For lines that somebody has added to a recording."""
        before, merged, missing = self._known, exact.merged(), self.missing_data
        self._start_afresh(Line(at=exact.at, recorded={}))
        self._known = replace(merged, **{name: {} for name in COLLECTIONS})
        self._exact, self.missing_data = None, missing
        for collection in COLLECTIONS:
            self._put_all(collection, getattr(merged, collection))
        self._drop_unlisted(before)

    def _advance(self, clock_steps: int, at: datetime) -> None:
        self.clock_steps, self.at = max((clock_steps, at), (self.clock_steps, self.at + timedelta(microseconds=1)))

    def _set_back(self, at: datetime) -> None:
        self._mentioned.clear()
        self._full_at = _NEVER
        self._expiring = OrderedDict((key, min(mentioned, at)) for key, mentioned in self._expiring.items())

    def _merge(self, line: Line, recorded: Patch, when: datetime, *, late: bool) -> None:
        if self._exact:
            self._leave_exact(self._exact)
        before = self._known
        self.revision += line.changes_records
        if late and line.full:
            self._leave_out("a full line", line, self.at)
            return
        if line.full:
            self._start_afresh(line)
        self._merge_header(line, dict(recorded), late=late)
        for collection, keys in line.removed.items():
            for key in map(str, keys):
                if not (late and collection in KINDS and self._is_outdated(KINDS[collection], key, None, line)):
                    self._remove(collection, key)
        for name, kind in KINDS.items():
            if line.full:
                self._replace_records(kind, getattr(line, name), line, when, before)
            else:
                for position, raw in enumerate(getattr(line, name), 1):
                    self._merge_record(kind, position, raw, line, when, before, late=late)
        if line.full:
            self._drop_unlisted(before)
        if not self._is_recording:
            self._expire(when)
            self._note_allocations()

    def _start_afresh(self, line: Line) -> None:
        if self._is_recording or line.recorded is not None:
            self._allocations, self._settled = Allocations(), {}
        self._known = Observation(cluster=self._known.cluster, at=line.at, scheduler="feed")
        self._is_recording, self.has_base, self._full_at = line.recorded is not None, True, line.at
        self.missing_data = MissingData()
        for index in (self._mentioned, self._expiring, self._queue_names):
            index.clear()

    def _drop_unlisted(self, before: Observation) -> None:
        for collection in COLLECTIONS:
            earlier = getattr(before, collection)
            for key in filterfalse(getattr(self._known, collection).__contains__, earlier):
                self._release(collection, key, earlier[key])
        self._allocations.changed |= self._allocations.shares.keys() - self._known.nodes.keys()

    def _merge_header(self, line: Line, header: Patch, *, late: bool) -> None:
        for collection in ("reason_logs", "earlier_exits"):
            self._put_all(collection, header.pop(collection, {}))
        if line.diagnostics is not None and not late:
            header["diagnostics"] = records.read_diagnostics(line.diagnostics, self._notes)
        if line.health is not None and not late:
            header["health"] = records.read_health(line.health, self._notes)
        if line.reservations is not None:
            try:
                reservations = records.read_reservations(line.reservations, self._notes)
                if not late:
                    header["reservations"], self.missing_data.of_reservations = reservations, ""
                elif reservations != self._known.reservations:
                    self._leave_out("a list of reservations", line, self.at)
            except ValueError as error:
                header["reservations"], self.missing_data.of_reservations = None, self._refuse(str(error))
        self._known = replace(self._known, **header)

    def _replace_records(self, kind: Kind, given: list[Raw], line: Line, when: datetime, before: Observation) -> None:
        """Of a full line's records, only those are read that could come out differently than in the last one."""
        earlier, known = (getattr(each, _COLLECTION_OF[kind]) for each in (before, self._known))
        key_of, settled, is_plain = attrgetter(KEY_FIELD[kind]), {}, cache(partial(self._are_own_names, kind))
        digests = list(map(digest_of, given))
        for position, record in enumerate(map(self._settled.get(kind, {}).get, digests)):
            if record and earlier.get(key := key_of(record)) is record and key not in known and is_plain(record.queues):
                known[key] = record
                if record.state in ENDED:
                    self._expiring[key] = when
            else:
                count, remarks = len(known), (len(self.problems), self._respellings)
                record = self._merge_record(kind, position + 1, given[position], line, when, before, late=False)
                # One that is refused, repeats a key, is reported or has a queue respelled must be read each time.
                if len(known) == count or remarks != (len(self.problems), self._respellings):
                    continue
                # What is filled in for a job that has changed its state is not filled in the next time.
                if earlier.get(key_of(record), record).state != record.state:
                    continue
            settled[digests[position]] = record
        if kind is not Queue and not self._is_recording:
            self._settled[kind] = settled

    def _merge_record(
        self, kind: Kind, position: int, raw: Raw, line: Line, when: datetime, before: Observation, *, late: bool
    ) -> Any:
        """None if it is left out."""
        key, patch = "", Patch()
        try:
            key, patch = records.read_patch(kind, raw, self._notes)
            if late and self._is_outdated(kind, key, patch, line):
                return None
            record: Any
            if kind is Job:
                record = self._merged_job(key, patch, when, before)
            else:
                record = self._merged_node(key, patch) if kind is Node else self._merged_queue(key, patch)
        except ValueError as error:
            problem = self._refuse(records.describe_refusal(kind, key, position, error))
            self.missing_data.add_record(problem, kind, key, "state" in patch)
            if kind is Node and "state" in patch and key in self._known.nodes:
                self._put("nodes", key, replace(self._known.nodes[key], state="unknown"))
            return None
        self._put(_COLLECTION_OF[kind], key, record)
        if not line.full:
            is_over = kind is Job and "state" in patch and record.state in ENDED
            self.missing_data.resolve(kind, key, None if is_over else patch)
            self._mentioned[kind, key] = line.at
        return record

    def _put(self, collection: str, key: str, record: object) -> None:
        getattr(self._known, collection)[key] = record
        self._revisions.touched[collection][key] = None

    def _put_all(self, collection: str, given: dict[str, Any]) -> None:
        for key, record in given.items():
            self._put(collection, key, record)

    def _refuse(self, problem: str) -> str:
        self.refused_any = True
        self.problems.append(problem)
        return problem

    def _is_outdated(self, kind: Kind, key: str, patch: Patch | None, line: Line) -> bool:
        """A late line must not undo what later lines have said. A patch of None removes the record."""
        mentioned = self._mentioned.get((kind, key), self._full_at)
        if mentioned <= line.at:
            return False
        old = getattr(self._known, _COLLECTION_OF[kind]).get(key)
        new = patch and merge(kind, old, patch, self._notes)  # type: ignore[type-var]
        if new != old and not (isinstance(old, Job) and old.state in ENDED):
            self._leave_out(f"a change to {kind.__name__.lower()} {clip(key)}", line, mentioned, (kind, key))
        return True

    def _leave_out(self, what: str, line: Line, newer: datetime, record: tuple[Kind, str] | None = None) -> None:
        """Only a clock that was set back could make it the newer word, and a live feed cannot rule that out."""
        if newer - line.at > REORDERING:
            problem = f"{what} is left out, being {duration(newer - line.at)} older than an earlier line"
            self.problems.append(problem)
            if self._is_live and record:
                self.missing_data.add_record(problem, *record, True)
            elif self._is_live:
                self.note_lost_lines(problem)

    def _merged_queue(self, name: str, patch: Patch) -> Queue:
        queue = merge(Queue, self._known.queues.get(name), patch, self._notes, exact=self._is_recording)
        if (other := self._queue_names.setdefault(plain_spelling(name), name)) != name and not self._is_recording:
            both = f"{clip(other)!r} and {clip(name)!r}"
            self._notes.append(f"the queues {both} differ only in case or spelling, and are kept apart")
        return queue

    def _merged_node(self, name: str, patch: Patch) -> Node:
        old = self._known.nodes.get(name)
        node = merge(Node, old, patch, self._notes, exact=self._is_recording)
        if self._is_recording:
            return node
        if patch.get("allocated") is not None:
            self._allocations.own.add(name)
        elif "allocated" in patch or old is None:
            self._allocations.own.discard(name)
        queues = self._queues_meant(Node, node.queues)
        return node if queues == node.queues else replace(node, queues=queues)

    def _merged_job(self, job_id: str, patch: Patch, at: datetime, before: Observation) -> Job:
        old = self._known.jobs.get(job_id)
        job = merge(Job, old, patch, self._notes, exact=self._is_recording)
        if not self._is_recording:
            was = old or before.jobs.get(job_id)
            job = self._complete(job, patch, at, was)
            self._allocations.remove(was)
            self._allocations.add(job)
        return job

    def _are_own_names(self, kind: Kind, queues: tuple[str, ...]) -> bool:
        return self._queues_meant(kind, queues) == queues

    def _queues_meant(self, kind: Kind, queues: tuple[str, ...]) -> tuple[str, ...]:
        """A queue that a node names need not be listed."""
        if kind is Node:
            for queue in filterfalse(self._known.queues.__contains__, queues):
                self._queue_names.setdefault(plain_spelling(queue), queue)
        return tuple(map(self._queue_name, queues))

    def _queue_name(self, name: str) -> str:
        """A name that is no queue's, but for its spelling, is that queue's."""
        meant = name if name in self._known.queues else self._queue_names.get(plain_spelling(name), name)
        if meant != name:
            self._respellings += 1
            self._notes.append(f"the queue {clip(name)!r} is read as {clip(meant)!r}")
        elif name and self._known.queues and plain_spelling(name) not in self._queue_names:
            self._notes.append(f"the queue {clip(name)!r} is not among the queues")
        return meant

    def _complete(self, job: Job, given: Patch, at: datetime, was: Job | None) -> Job:
        """Fills in what a pushing scheduler may leave unsaid."""
        if job.state == "running" and not job.placement:
            if was is None:
                raise ValueError("it claims to run, but has no placement")
            self.problems.append(f"job {clip(job.id)} claims to run, but has no placement; it stays {was.state}")
            return was
        fill: Patch = {}
        if job.queue not in self._known.queues or job.other_queues:
            queues = self._queues_meant(Job, job.queues)
            fill |= {"queue": queues[0], "other_queues": queues[1:]} if queues != job.queues else {}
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

    def _remove(self, collection: str, key: str) -> None:
        if (removed := getattr(self._known, collection).pop(key, None)) is not None:
            self._release(collection, key, removed)
        if kind := KINDS.get(collection):
            self._mentioned.pop((kind, key), None)
            self.missing_data.resolve(kind, key)

    def _release(self, collection: str, key: str, record: Any) -> None:
        self._revisions.forget(collection, key)
        if collection == "jobs" and not self._is_recording:
            self._allocations.remove(record)
            self._expiring.pop(key, None)
        elif collection == "nodes":
            self._allocations.own.discard(key)

    def _expire(self, at: datetime) -> None:
        oldest = at - self._keep_ended
        while self._expiring and next(iter(self._expiring.values())) < oldest:
            self._remove("jobs", self._expiring.popitem(last=False)[0])
        while len(self._ends) > max(_MAX_REMEMBERED_ENDS, len(self._expiring)):
            self._ends.popitem(last=False)

    def _note_allocations(self) -> None:
        nodes, allocations = self._known.nodes, self._allocations
        for name in allocations.changed - allocations.own:
            if name in nodes:
                self._revisions.touched["nodes"][name] = None
            elif nodes and name in allocations.shares:
                self._notes.append(f"a job is placed on {clip(name)!r}, which is not among the nodes")
        allocations.changed.clear()

"""Jobs in a queue have waited too long. The diagnosis sets the severity."""

from datetime import datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from schedwatch.alerting.advice import next_step
from schedwatch.alerting.scenario import ClusterScenario, Findings, ScenarioInput, ScenarioSettings, Situation
from schedwatch.model import words
from schedwatch.model.reasons import EXPECTED_CODES, ReasonCode, severity_of
from schedwatch.model.settings import Duration, settling_time
from schedwatch.model.severity import RANK, Severity, worst
from schedwatch.model.snapshot import QueueSummary, Stall, StarvedJob


class PendStallSettings(ScenarioSettings, frozen=True, kw_only=True):
    after: Duration = Duration(hours=1)
    warn_after: Duration = Duration(hours=24)
    expected_waits: frozenset[ReasonCode] = EXPECTED_CODES
    top: Annotated[int, Meta(ge=1, le=1000)] = 10


class QueueMemory(Struct, omit_defaults=True):
    room_hash: str
    causes: list[str] = []
    # When something last happened that could let a job start.
    disturbed_at: datetime | None = None
    fits_since: datetime | None = None
    maintenance_at: datetime | None = None


class Memory(Struct):
    queues: dict[str, QueueMemory] = {}


def find(inputs: ScenarioInput[PendStallSettings], memory: Memory) -> Findings:
    state = inputs.snapshot.state
    if state is None:
        return Findings(rest_absent=False)
    memory.queues = {queue.name: _remember(queue, memory.queues.get(queue.name), inputs.at) for queue in state.queues}
    present = [_situation(inputs, queue, memory.queues[queue.name]) for queue in state.queues if queue.stalls]
    return Findings(present)


def _remember(queue: QueueSummary, before: QueueMemory | None, at: datetime) -> QueueMemory:
    causes: list[str] = sorted(stall.cause for stall in queue.stalls)
    if queue.behind_maintenance:
        causes.append("maintenance")
    before = before or QueueMemory(queue.room_hash)
    disturbed = queue.room_hash != before.room_hash or not set(before.causes) <= {*causes, "not_started"}
    return QueueMemory(
        room_hash=queue.room_hash,
        causes=causes,
        disturbed_at=at if disturbed else before.disturbed_at,
        fits_since=(before.fits_since or at) if "not_started" in causes else None,
        maintenance_at=at if queue.behind_maintenance else before.maintenance_at,
    )


def _severity(
    inputs: ScenarioInput[PendStallSettings], queue: QueueSummary, stall: Stall, memory: QueueMemory
) -> Severity:
    settings = inputs.settings.of(queue.name)
    severity = severity_of(stall.cause, proven=stall.proven)
    if stall.cause == "not_started":
        # A poll can fall between room coming free and the scheduler's next pass.
        settled = inputs.at - settling_time(settings.after)
        if queue.moving or (memory.disturbed_at and memory.disturbed_at > settled):
            severity = "warning" if memory.fits_since and memory.fits_since <= settled else "info"
    waited = timedelta(seconds=stall.waited_seconds)
    if memory.maintenance_at:
        waited = min(waited, inputs.at - memory.maintenance_at)
    overdue = waited >= settings.warn_after and stall.cause != "reserved"
    return worst((severity, "warning" if overdue else "info"))


def _situation(inputs: ScenarioInput[PendStallSettings], queue: QueueSummary, memory: QueueMemory) -> Situation:
    rated = [(_severity(inputs, queue, stall, memory), stall) for stall in queue.stalls]
    rated = [(rating, _hedged(stall) if rating == "info" else stall) for rating, stall in rated]
    severity = worst(rating for rating, _ in rated)
    stalls = [stall for _, stall in sorted(rated, key=lambda pair: (not pair[1].why, -RANK[pair[0]]))]
    tasks, waited = sum(stall.tasks for stall in stalls), max(stall.waited_seconds for stall in stalls)
    lines = [
        f"Cause: {stall.why}" if len(stalls) == 1 else f"Cause, for {stall.tasks:,}: {stall.why}"
        for stall in stalls
        if stall.why
    ]
    if others := [f"{stall.tasks:,} {stall.cause}" for stall in stalls if not stall.why]:
        lines.append(f"Also: {', '.join(others)}")
    where = f" in {queue.name}" if queue.name else ""
    have_waited = "has waited" if tasks == 1 else "have waited up to"
    return Situation(
        scenario="pend_stall",
        scope=queue.name,
        severity=severity,
        count=tasks,
        summary=f"{words.plural(tasks, 'job')}{where} {have_waited} {words.duration(waited)}",
        details=(*lines, f"Longest: {', '.join(map(_describe, queue.longest))}", _next(inputs, queue, stalls[0])),
        evidence={"causes": msgspec.to_builtins(stalls), "longest": msgspec.to_builtins(list(queue.longest))},
        hash=queue.stall_hash,
        since=inputs.at - timedelta(seconds=waited),
        causes=tuple(stall.cause for rating, stall in rated if _is_established(stall, rating)),
    )


def _hedged(stall: Stall) -> Stall:
    if stall.cause != "not_started" or not stall.why:
        return stall
    return msgspec.structs.replace(stall, why=f"{stall.why} The queue has only just moved, so this may pass.")


def _is_established(stall: Stall, rating: Severity) -> bool:
    return stall.cause != "cannot_tell" and (stall.cause != "not_started" or rating != "info")


def _describe(job: StarvedJob) -> str:
    facts = [job.user, job.request + (" each" if job.tasks > 1 else "")]
    return f"{job.id} ({', '.join(filter(None, facts))})"


def _next(inputs: ScenarioInput[PendStallSettings], queue: QueueSummary, stall: Stall) -> str:
    if command := inputs.snapshot.hints.for_cause(stall.cause):
        return next_step(command, queue.name)
    return next_step("schedwatch why {}", queue.longest[0].id)


SCENARIO = ClusterScenario(
    name="pend_stall",
    settings=PendStallSettings,
    memory=Memory,
    find=find,
    all_clear="no job in {} is stalled any more",
    unit="job",
    per_queue=True,
)

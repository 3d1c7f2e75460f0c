"""The scheduler itself is in trouble, or a queue is closed. The scheduler's scope is "", and a queue's is its name."""

from datetime import datetime, timedelta

import msgspec
from msgspec import Struct, field

from schedwatch.alerting.advice import next_step
from schedwatch.alerting.scenario import ClusterScenario, Findings, ScenarioInput, ScenarioSettings, Situation
from schedwatch.alerting.scheduler_faults import Fault, Trends, check_scheduler, jobs_wait
from schedwatch.alerting.timers import Timers
from schedwatch.model import words
from schedwatch.model.hashing import set_digest
from schedwatch.model.hostlist import expand
from schedwatch.model.observation import UNHEALTHY, NodeState
from schedwatch.model.settings import Duration
from schedwatch.model.severity import RANK, Severity
from schedwatch.model.snapshot import ClusterState, QueueSummary

# No scheduler says since when a queue has been closed. One that we never saw in use is told once, with no reminder.
_UNUSED_KNOWN_AFTER = timedelta(hours=12)


class SchedulerHealthSettings(ScenarioSettings, frozen=True, kw_only=True):
    after: Duration = Duration(minutes=5)
    known_after: Duration = Duration(days=7)


Inputs = ScenarioInput[SchedulerHealthSettings]


class Closure(Struct, array_like=True):
    since: datetime
    # Whether we saw it close, and whether it has had jobs since.
    witnessed: bool
    used: bool = False


class Memory(Timers):
    """Its timers are those of the scheduler's checks."""

    # The checks that have met the threshold, and have not been seen to pass since.
    failed: set[str] = set()
    trends: Trends = field(default_factory=Trends)
    closures: dict[str, Closure] = {}
    queues_seen: bool = False


def find(inputs: Inputs, memory: Memory) -> Findings:
    state = inputs.snapshot.state
    if state is None:
        return Findings(rest_absent=False)
    findings = Findings()
    _judge_queues(inputs, memory, state, findings)
    _judge_scheduler(inputs, memory, state, findings)
    return findings


def _in_maintenance(nodes: dict[NodeState, int]) -> bool:
    working = {state for state, count in nodes.items() if count} - UNHEALTHY - {"powered_off", "starting"}
    return working == {"maintenance"}


def _judge_scheduler(inputs: Inputs, memory: Memory, state: ClusterState, findings: Findings) -> None:
    results = check_scheduler(state, memory.trends, inputs.at)
    excused = set[str]()
    if _in_maintenance(state.nodes.by_state):
        # Work on the scheduler is part of it. Only the loss of records cannot wait.
        excused = results.keys() - {"accounting_queue"}
    elif any(each.scope and each.evidence["refuses_jobs"] and each.severity != "info" for each in findings.present):
        excused = {"submissions"}
    results |= {name: None for name in excused if isinstance(results[name], Fault)}
    faults = {name: result for name, result in results.items() if isinstance(result, Fault)}
    causes = {name: fault.cause for name, fault in faults.items()}
    lasting = memory.lasting(faults, inputs.at, lambda name: inputs.threshold("", causes.get(name, "")))
    memory.failed = {name for name in (*memory.failed, *lasting) if results.get(name, "fine") != "fine"}
    if told := {name: fault for name, fault in faults.items() if name in memory.failed}:
        since = min(memory.since[name] for name in told)
        findings.present.append(_scheduler_situation(inputs, state, told, since))
    elif faults:
        findings.below_threshold.add("")
    elif memory.failed or (state.gaps and not state.diagnostics and not state.health.admission):
        findings.unknown.add("")


def _scheduler_situation(inputs: Inputs, state: ClusterState, faults: dict[str, Fault], since: datetime) -> Situation:
    first, *others = sorted(faults.values(), key=lambda fault: -RANK[fault.severity])
    lines = [*first.details, *(line for fault in others for line in (f"Also: {fault.summary}.", *fault.details))]
    causes = {fault.cause: fault.summary for fault in faults.values()}
    return Situation(
        scenario=SCENARIO.name,
        scope="",
        severity=first.severity,
        count=1,
        summary=first.summary,
        details=(*dict.fromkeys(lines), next_step(first.command or inputs.snapshot.hints.scheduler)),
        evidence={
            "faults": list(faults),
            "diagnostics": dict(list(state.diagnostics.items())[:20]),
            "load": msgspec.to_builtins(state.health.load),
        },
        hash=set_digest(causes),
        since=since,
        causes=tuple(causes),
        cause_words=causes,
    )


def _is_closed(queue: QueueSummary) -> bool:
    return queue.refuses_jobs or queue.state in ("closed", "draining")


def _judge_queues(inputs: Inputs, memory: Memory, state: ClusterState, findings: Findings) -> None:
    unknown = {queue.name for queue in state.queues if queue.state == "unknown"}
    closed = [queue for queue in state.queues if queue.name and _is_closed(queue)]
    # A queue that is no longer listed has been removed, unless the list is incomplete.
    if memory.closures and (unknown or state.refused > state.refused_jobs):
        unknown |= memory.closures.keys() - {queue.name for queue in state.queues}
    before, memory.closures = memory.closures, {name: each for name, each in memory.closures.items() if name in unknown}
    # An incident that was rebuilt from its notice has no closure.
    findings.unknown.update(unknown if state.gaps else memory.closures)
    witnessed, memory.queues_seen = memory.queues_seen, memory.queues_seen or len(unknown) < len(state.queues)
    if not closed:
        return
    by_name = {queue.name: queue for queue in state.queues}
    long_out = {name for group in state.nodes.unhealthy if group.known for name in expand(group.nodes)}
    for queue in closed:
        closure = memory.closures[queue.name] = before.get(queue.name) or Closure(inputs.at, witnessed)
        closure.used |= bool(queue.running or queue.pending)
        host = by_name.get(queue.nodes_of, queue)
        threshold = inputs.threshold(queue.name, "queue_closed")
        if _in_maintenance(host.nodes) or not inputs.lasted(closure.since, threshold):
            findings.below_threshold.add(queue.name)
            continue
        retired = not host.nodes or (bool(host.stranded_by) and long_out.issuperset(expand(host.stranded_by)))
        known = _is_known(inputs, queue, closure, retired=retired)
        severity: Severity = "info" if known else "warning"
        findings.present.append(_queue_situation(inputs, queue, closure, severity))


def _is_known(inputs: Inputs, queue: QueueSummary, closure: Closure, *, retired: bool) -> bool:
    """`retired`: it has no nodes but those that have long been out."""
    known_after = inputs.settings.of(queue.name).known_after
    unused = not (closure.witnessed or closure.used)
    age = inputs.at - closure.since
    return age >= known_after or (unused and (retired or age >= _UNUSED_KNOWN_AFTER))


def _queue_situation(inputs: Inputs, queue: QueueSummary, closure: Closure, severity: Severity) -> Situation:
    refuses, stopped = queue.refuses_jobs or queue.state == "draining", queue.state == "closed"
    effects = ({"refuses": "takes no new jobs"} if refuses else {}) | ({"stopped": "starts no jobs"} if stopped else {})
    effect = " and ".join(effects.values()).replace("and starts no jobs", "and starts none")
    lines = ["Users who submit to it are turned away." if refuses else "It still takes jobs, which then wait."]
    if queue.reason:
        lines.insert(0, f"Cause: {queue.reason}")
    if not closure.witnessed:
        lines.append("It was already closed when schedwatch first looked.")
        if severity != "info":
            lines.append('If it is to stay closed, set known_after = "0s" for it.')
    known = ", and is long known to be closed" if severity == "info" else ""
    return Situation(
        scenario=SCENARIO.name,
        scope=queue.name,
        severity=severity,
        count=1,
        summary=f"the queue {words.clip(queue.name)} {effect}{known}{jobs_wait(queue.pending if stopped else 0)}",
        details=(*lines, next_step(inputs.snapshot.hints.queue, queue.name)),
        evidence={"state": queue.state, "refuses_jobs": refuses, "pending": queue.pending, "running": queue.running},
        hash=effect,
        since=closure.since,
        causes=("queue_closed", *effects),
        cause_words={"queue_closed": "it is closed"} | {name: f"it {each}" for name, each in effects.items()},
    )


SCENARIO = ClusterScenario(
    name="scheduler_health",
    settings=SchedulerHealthSettings,
    memory=Memory,
    find=find,
    all_clear="the queue {} is no longer closed",
    cluster_clear="the scheduler is healthy again",
    per_queue=True,
    needs_jobs=False,
    explains=True,
)

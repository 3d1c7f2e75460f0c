"""Waiting jobs, and why one of them waits."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any

from schedwatch.alerting.scenario import next_step
from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.visibility import visibility
from schedwatch.model import words
from schedwatch.model.arrays import fold_tasks, id_order
from schedwatch.model.hostlist import abridge, fold
from schedwatch.model.observation import Job, Observation
from schedwatch.model.reasons import Cause, Reason
from schedwatch.model.typed_names import split_names
from schedwatch.report.blocks import Block, Facts, Heading, Report, Table

_ARRAY_OF = re.compile(r"(.+?)(?:_\d+|_?\[.*\])")

_ADVICE: dict[Cause, str] = {
    "not_started": "Check that the scheduler is running its cycles.",
    "nodes_unhealthy": "Repair or resume the nodes.",
    "no_nodes": "Add nodes, or find out why the scheduler has lost them.",
    "queue_closed": "Open the queue, or move the job to another.",
    "never_fits": "Its owner must change the request or the queue.",
    "bad_request": "Its owner must change or cancel it.",
    "fragmented": "Wait for jobs to end, or ask for less on each node.",
    "full": "Wait for running jobs to end.",
    "backfill": "Wait. A shorter time limit may let it start in the gap.",
    "reserved": "Wait for the reservation, or shorten the job's time limit.",
    "quota": "Wait for other jobs under the quota to end, or raise it.",
    "license": "Wait for a licence to come free.",
    "time_window": "Wait for the window to open.",
    "cannot_tell": "Ask the scheduler itself about this job.",
    "maintenance": "Wait for the maintenance to end, or shorten the job's time limit.",
    "chosen": "Nothing is wrong; someone chose this wait.",
}


def split_ids(typed: Iterable[str], known: Container[str]) -> list[str]:
    """The "(+3)" that a list prints after an id is no id."""
    return split_names((text if text in known else re.sub(r"(?<=\S) \(\+\d+\)", "", text) for text in typed), known)


def find_job(observation: Observation, wanted: str) -> list[Job]:
    """The job with this id or, for an array or a task that has no record yet, its waiting records."""
    wanted = wanted.partition(" (+")[0]
    if wanted in observation.jobs:
        return [observation.jobs[wanted]]
    listed = (*observation.jobs.values(), *observation.earlier_exits.values())
    if exact := [job for job in listed if job.id == wanted]:
        return exact[-1:]
    task = _ARRAY_OF.fullmatch(wanted)
    members = [job for job in listed if job.array == (task[1] if task else wanted)]
    if task and not re.search(r"[-,]", wanted.removeprefix(task[1])):
        return [job for job in members if job.tasks > 1]
    return [job for job in members if job.state == "pending"] or members


def _code(reason: Reason | None) -> str:
    return reason.code if reason else "missing"


def _is_stalled(analysis: Analysis, job: Job, cause: Cause) -> bool:
    threshold = min(map(analysis.settings.stall_threshold, job.queues))
    expected = cause == "maintenance" or (job.reason and job.reason.code in analysis.settings.expected_waits)
    since = job.waiting_since
    return not expected and since is not None and analysis.observation.at - since >= threshold


def users(analysis: Analysis) -> set[str]:
    return {job.user for job in analysis.observation.jobs.values()}


def _none_waiting(queues: Sequence[str], owners: Sequence[str], sure: bool) -> str:
    whose = f" of {words.listing(owners)}" if owners else ""
    where = f" in {words.listing(queues)}" if queues else ""
    return f"No job{whose} is waiting{where}." if sure else f"No waiting job{whose} can be seen{where}."


def pending(
    analysis: Analysis,
    queues: Sequence[str] = (),
    owners: Sequence[str] = (),
    limit: int | None = None,
    *,
    unsure: bool = False,
) -> Report:
    """`unsure`: there may be waiting jobs that this analysis knows nothing of."""
    job_index = analysis.job_index
    jobs = {job.id: job for queue in queues for job in job_index.pending_in.get(queue, ())}.values()
    groups: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs if queues else job_index.pending:
        if not owners or job.user in owners:
            groups[job.array or job.id, _code(job.reason)].append(job)
    now = analysis.observation.at

    def seniority(job: Job) -> tuple[Any, ...]:
        return job.waiting_since or now, len(job.id), job.id

    ordered = sorted(
        ((min(members, key=seniority), members) for members in groups.values()), key=lambda pair: seniority(pair[0])
    )
    data, rows = [], []
    for job, members in ordered[:limit]:
        cause, waited = analysis.diagnoser.diagnose(job).cause, analysis.waited_seconds(job)
        label, stalled = fold_tasks(members), _is_stalled(analysis, job, cause)
        tasks = sum(member.tasks for member in members)
        data.append(
            {"id": label, "queue": job.queue, "user": job.user, "tasks": tasks, "waited_seconds": waited}
            | {"request": job.request, "reason": job.reason, "cause": cause, "stalled": stalled}
        )
        wait = words.duration(waited) + (" (stalled)" if stalled else "")
        rows.append([label, ",".join(job.queues), job.user, wait, cause, _code(job.reason), words.request(job)])
    sure = not unsure and visibility(analysis.evidence).extent == "whole"
    columns = ["job", "queue", "user", "waited", "cause", "reason", "request"]
    blocks: list[Block] = [Table(columns, rows, _none_waiting(queues, owners, sure))]
    if len(rows) < len(ordered):
        blocks.append(f"{len(ordered) - len(rows):,} more jobs are waiting; narrow the list with --queue or --user.")
    return Report({"jobs": data, "total": len(ordered)}, blocks)


def _own_facts(job: Job) -> list[tuple[str, str]]:
    needs = job.needs
    conditions = [
        "whole nodes" if needs.exclusive else "",
        f"on {needs.required_nodes}" if needs.required_nodes else "",
        f"not on {needs.excluded_nodes}" if needs.excluded_nodes else "",
        " or ".join(" and ".join(all_of) for all_of in needs.features),
        f"in reservation {needs.reservation}" if needs.reservation else "",
        f"for {words.duration(job.time_limit_seconds)}" if job.time_limit_seconds else "",
    ]
    return [
        ("Name", words.clip(job.name)),
        ("Owner", job.user + (f" (account {job.account})" if job.account else "")),
        ("Queue", ", ".join(job.queues)),
        ("Request", "; ".join(filter(None, [words.request(job), *conditions]))),
    ]


def _times(times: Iterable[tuple[str, Any]]) -> list[tuple[str, str]]:
    return [(label, words.moment(at)) for label, at in times if at]


def why(analysis: Analysis, members: list[Job]) -> Report:
    observation = analysis.observation
    job = min(members, key=lambda member: (member.waiting_since or observation.at, id_order(member.id)))
    members = [member for member in members if member.state == job.state]
    label, tasks = fold_tasks(members), sum(member.tasks for member in members)
    data: dict[str, Any] = {"id": label, "state": job.state, "queue": job.queue, "user": job.user, "name": job.name}
    data |= {"tasks": tasks, "request": job.request, "needs": job.needs}
    subject = f"Job {label}" + (f" ({tasks:,} tasks)" if tasks > 1 else "")
    if job.state != "pending":
        facts = [
            *_own_facts(job),
            ("Nodes", abridge(job.placement)),
            *_times([("Submitted", job.submitted_at), ("Started", job.started_at), ("Ended", job.ended_at)]),
            ("Exit", words.exit_status(job) if job.state == "failed" else ""),
        ]
        data |= {"nodes": fold(job.placement), "exit_code": job.exit_code, "signal": job.signal, "diagnosis": None}
        return Report(data, [Heading(f"{subject} is not waiting: it is {job.state.replace('_', ' ')}"), Facts(facts)])

    diagnosis, waited = analysis.diagnoser.diagnose(job), analysis.waited_seconds(job)
    checked = diagnosis.cause not in ("chosen", "maintenance", "queue_closed", "bad_request", "quota", "license")
    unchecked = analysis.diagnoser.not_considered(job) if checked else []
    explanation = diagnosis.words().partition(" Not considered: ")[0]
    command = observation.hints.for_cause(diagnosis.cause)
    step = _ADVICE[diagnosis.cause] + (f" {next_step(command, job.queue).replace('Next', 'See')}" if command else "")
    log = observation.reason_log(job)
    data |= {
        "waited_seconds": waited,
        "stalled": _is_stalled(analysis, job, diagnosis.cause),
        "reason": job.reason,
        "diagnosis": {
            "cause": diagnosis.cause,
            "why": explanation,
            "proven": diagnosis.proven,
            "nodes": fold(analysis.diagnoser.node_index.names(diagnosis.blamed)),
            "not_considered": unchecked,
        },
        "reason_log": [
            {"reason": entry.reason, "first_at": entry.first_at, "last_at": entry.last_at, "count": entry.count}
            for entry in log
        ],
        "next": step,
    }
    facts = [
        ("Cause", f"{explanation} [{diagnosis.cause}]"),
        ("Scheduler", f"It waits because {job.reason.describe()}." if job.reason else "It gives no reason."),
        ("Not considered", ", ".join(unchecked)),
        *_own_facts(job),
        *_times([("Submitted", job.submitted_at), ("Planned start", job.planned_at)]),
    ]
    history = [
        [
            _code(entry.reason),
            *(words.moment(at) if at else "-" for at in (entry.first_at, entry.last_at)),
            f"{entry.count:,}",
            words.clip(entry.reason.raw) if entry.reason else "",
        ]
        for entry in log
    ]
    blocks: list[Block] = [
        Heading(f"{subject} has waited {words.duration(waited)}"),
        Facts(facts),
        Table(["reason", "first seen", "last seen", "count", "scheduler's words"], history),
        f"Next: {step}",
    ]
    return Report(data, blocks)

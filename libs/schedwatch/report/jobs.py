"""Waiting jobs, and why one of them waits."""

from datetime import datetime

from schedwatch.model import words
from schedwatch.model.hostlist import abridge
from schedwatch.model.observation import Job
from schedwatch.query import NotWaiting, PendingList, Waiting, WhyAnswer, reason_code
from schedwatch.report.blocks import Block, Facts, Heading, Table


def describe_pending(answer: PendingList) -> list[Block]:
    rows = [
        [
            job.id,
            ",".join(job.detail.queues),
            job.user,
            words.duration(job.waited_seconds) + (" (stalled)" if job.stalled else ""),
            job.cause,
            reason_code(job.reason),
            words.request(job.detail),
        ]
        for job in answer.jobs
    ]
    queues, users, seen_whole = answer.detail
    whose, where = f" of {words.listing(users)}" if users else "", f" in {words.listing(queues)}" if queues else ""
    if_empty = f"No job{whose} is waiting{where}." if seen_whole else f"No waiting job{whose} can be seen{where}."
    blocks: list[Block] = [Table(["job", "queue", "user", "waited", "cause", "reason", "request"], rows, if_empty)]
    if more := answer.total - len(rows):
        blocks.append(f"{more:,} more jobs are waiting; narrow the list with --queue or --user.")
    return blocks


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


def _times(*times: tuple[str, datetime | None]) -> list[tuple[str, str]]:
    return [(label, words.moment(at)) for label, at in times if at]


def describe_why(answer: WhyAnswer) -> list[Block]:
    return [block for job in ([answer.job] if answer.job else answer.jobs or []) for block in describe_job(job)]


def describe_job(answer: Waiting | NotWaiting) -> list[Block]:
    job, subject = answer.detail, f"Job {answer.id}" + (f" ({answer.tasks:,} tasks)" if answer.tasks > 1 else "")
    if isinstance(answer, NotWaiting):
        facts = [
            *_own_facts(job),
            ("Nodes", abridge(job.placement)),
            *_times(("Submitted", job.submitted_at), ("Started", job.started_at), ("Ended", job.ended_at)),
            ("Exit", words.exit_status(job) if job.state == "failed" else ""),
        ]
        return [Heading(f"{subject} is not waiting: it is {job.state.replace('_', ' ')}"), Facts(facts)]
    facts = [
        ("Cause", f"{answer.diagnosis.why} [{answer.diagnosis.cause}]"),
        ("Scheduler", f"It waits because {job.reason.describe()}." if job.reason else "It gives no reason."),
        ("Not considered", ", ".join(answer.diagnosis.not_considered)),
        *_own_facts(job),
        *_times(("Submitted", job.submitted_at), ("Planned start", job.planned_at)),
    ]
    history = [
        [
            reason_code(entry.reason),
            *(words.moment(at) if at else "-" for at in (entry.first_at, entry.last_at)),
            f"{entry.count:,}",
            words.clip(entry.reason.raw) if entry.reason else "",
        ]
        for entry in answer.reason_log
    ]
    return [
        Heading(f"{subject} has waited {words.duration(answer.waited_seconds)}"),
        Facts(facts),
        Table(["reason", "first seen", "last seen", "count", "scheduler's words"], history),
        f"Next: {answer.next}",
    ]

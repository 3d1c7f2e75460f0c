"""Waiting jobs, and why one of them waits."""

from datetime import datetime

from schedwatch.analysis import describe_ahead, describe_cause, describe_holding, describe_place, describe_suggestion
from schedwatch.model import words
from schedwatch.model.diagnosis import SchedulerWord
from schedwatch.model.hostlist import abridge, expand
from schedwatch.model.observation import ENDED, Job
from schedwatch.model.reasons import CAUSE_WORDS
from schedwatch.query import JobStory, NotWaiting, PendingList, Waiting, WhyAnswer, reason_code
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
        words.plural(needs.ranks, "task") if needs.ranks > 1 else "",
        "whole nodes" if needs.exclusive else "",
        "all their memory" if needs.all_memory else "",
        "nodes of its own" if needs.user_exclusive or needs.exclusive_label else "",
        f"on {needs.required_nodes}" if needs.required_nodes else "",
        f"among {needs.allowed_nodes}" if needs.allowed_nodes else "",
        f"not on {needs.excluded_nodes}" if needs.excluded_nodes else "",
        " or ".join(" and ".join(all_of) for all_of in needs.features),
        ", ".join(f"{words.number(count)} of licence {name}" for name, count in needs.licenses.items()),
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
    return [(label, words.moment(at, zone=None)) for label, at in times if at]


def _waited(story: JobStory) -> str:
    about = "about " * story.estimated
    causes = [f"{about}{words.duration(span)} {CAUSE_WORDS[cause]}" for cause, span in story.seconds_by_cause.items()]
    return words.duration(story.waited_seconds) + (f": {', '.join(causes)}" if causes else "")


def _stretches(story: JobStory) -> Table:
    rows = [
        [words.moment(each.since, None), words.duration(each.until - each.since), each.cause or "not seen", each.why]
        for each in story.stretches
    ]
    return Table(["from", "for", "cause", "why"], rows)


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
        state = f"is not waiting: it is {job.state.replace('_', ' ')}"
        if starting := answer.starting_nodes:
            state = f"has its nodes, and waits while power saving starts {abridge(expand(starting))}"
        if not (story := answer.story):
            return [Heading(f"{subject} {state}"), Facts(facts)]
        if story.last_listed_at and job.state not in ENDED:
            state = f"is no longer listed, with no word of how it ended: it was last seen {job.state}"
        facts += [*_times(("Last listed", story.last_listed_at)), ("Waited", _waited(story))]
        return [Heading(f"{subject} {state}"), Facts(facts), _stretches(story)]
    diagnosis, at = answer.diagnosis.detail
    clock, place = words.Clock(at, zone=None), f", and is {describe_place(answer.place)}" if answer.place else ""
    quoted = any(isinstance(fact, SchedulerWord) for fact in diagnosis.evidence)
    said = f"It waits because {job.reason.describe()}." if job.reason else "It gives no reason."
    facts = [
        ("Cause", f"{describe_cause(diagnosis, clock)} [{diagnosis.cause}]"),
        ("In use by", describe_holding(diagnosis, clock)),
        ("Would start now with", "; or ".join(map(describe_suggestion, answer.diagnosis.suggestions))),
        ("Not considered", ", ".join(diagnosis.not_considered)),
        ("In line", describe_ahead(answer.place) if answer.place else ""),
        ("Scheduler", "" if quoted else said),
        *_own_facts(job),
        *_times(("Submitted", job.submitted_at), ("Planned start", job.planned_at)),
    ]
    history = [
        [
            reason_code(entry.reason),
            *(words.moment(at, zone=None) if at else "-" for at in (entry.first_at, entry.last_at)),
            f"{entry.count:,}",
            words.clip(entry.reason.raw) if entry.reason else "",
        ]
        for entry in answer.reason_log
    ]
    return [
        Heading(f"{subject} has waited {words.duration(answer.waited_seconds)}{place}"),
        Facts(facts),
        Table(["reason", "first seen", "last seen", "count", "scheduler's words"], history),
        f"Next: {answer.next}",
    ]

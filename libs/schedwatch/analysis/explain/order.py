"""Dependency chains, places in line and requeues, in words."""

from schedwatch.model import words
from schedwatch.model.observation import Job
from schedwatch.model.order import DependencyChain, JobStatus, Link, PlaceInLine, Requeue

_CONDITIONS = {
    "after": "{} to start",
    "afterany": "{} to end",
    "afterok": "{} to succeed",
    "aftercorr": "{} to succeed",
    "afternotok": "{} to fail",
    "afterburstbuffer": "{} to end and copy out its data",
    "singleton": "{} of the same name to end",
}
_ENDINGS = {
    "completed": "succeeded",
    "failed": "failed",
    "cancelled": "was cancelled",
    "timed_out": "ran out of time",
    "preempted": "was preempted",
}


def describe_chain(chain: DependencyChain, clock: words.Clock) -> str:
    verb = "needed" if chain.outcome == "broken" else "waits for"
    if chain.length == 1:
        links = f"{verb} {_awaited(chain.first)}."
    else:
        job = "Job" if chain.length == 2 else f"{chain.length - 1:,} jobs down that chain, job"
        links = f"waits for {_awaited(chain.first)}. {job} {words.clip(chain.last.job)} {verb} {_awaited(chain.last)}."
    start = "It" if chain.outcome == "open" else "It will never start: it"
    return " ".join(filter(None, (start, links, _root(chain, clock), _others(chain))))


def advise_on_chain(chain: DependencyChain) -> str:
    job, root = words.clip(chain.last.job), words.clip(chain.last.on)
    if chain.outcome != "open":
        return f"Its owner must cancel it, or change what {'it' if chain.length == 1 else f'job {job}'} depends on."
    if chain.root is None or chain.root.state in _ENDINGS:
        return "Wait for the scheduler to check its dependencies again."
    if chain.root.state != "pending":
        return f"Wait for job {root}."
    if chain.root.reason and chain.root.reason.code == "held":
        return f"Have job {root} released."
    return f"Find out why job {root} waits: schedwatch why {root}"


def _awaited(link: Link) -> str:
    condition, _, minutes = link.condition.partition("+")
    job = f"job {words.clip(link.on)}" if link.on else "another job"
    if condition not in _CONDITIONS:
        return f"{job} ({words.clip(link.condition)})" if link.condition else job
    delay = f", and then {words.duration(int(minutes) * 60)} more" if minutes.isdecimal() else ""
    return _CONDITIONS[condition].format(job) + delay


def _root(chain: DependencyChain, clock: words.Clock) -> str:
    job, root = f"Job {words.clip(chain.last.on)}", chain.root
    if chain.outcome == "circular":
        return "So these jobs wait for each other."
    if root is None:
        if chain.outcome == "broken":
            return "That can no longer happen."
        return f"{job} is not listed." if chain.last.on else ""
    if root.state in _ENDINGS:
        return f"{job} {_ending(root)}."
    if chain.outcome == "broken":
        return f"{job} ended otherwise, and to run it again does not mend that."
    job += f" ({words.clip(root.user, 40)})" if root.user else ""
    if root.state == "pending":
        return f"{job} waits because {root.reason.describe()}." if root.reason else f"{job} is waiting."
    return f"{job} is {root.state}" + (f", and ends by {clock.tell(root.ends_by)}." if root.ends_by else ".")


def _others(chain: DependencyChain) -> str:
    if not chain.others:
        return ""
    others = f"{chain.others:,} other {words.verb(chain.others, 'dependency', 'dependencies')}"
    if not chain.any_dependency:
        return f"It has {others} too."
    if chain.outcome == "open":
        return f"It has {others}, and any one is enough."
    return f"Its {others} cannot be met either."


def _ending(status: JobStatus) -> str:
    if status.state != "failed" or not (status.exit_code or status.signal or status.failure):
        return _ENDINGS[status.state]
    run = Job(id="", state="failed", exit_code=status.exit_code, signal=status.signal, failure=status.failure)
    return f"failed ({words.exit_status(run)})"


def describe_place(place: PlaceInLine) -> str:
    """`4th of 31 in gpu`."""
    return f"{words.ordinal(place.place)} of {place.of:,} in {words.clip(place.queue)}"


def describe_ahead(place: PlaceInLine) -> str:
    """Empty for the first in line."""
    if not (count := place.place - 1):
        return ""
    tasks = f" ({place.tasks_ahead:,} tasks)" if place.tasks_ahead > count else ""
    ahead, mostly = f"{words.plural(count, 'job')}{tasks} {words.verb(count)} ahead", "mostly " if count > 1 else ""
    if place.behind_by == "reservation":
        return f"{ahead}, {mostly}by having a reservation."
    if place.behind_by == "submission":
        return f"{ahead}, {mostly}by being submitted earlier with the same priority."
    if place.factor:
        return f"{ahead}, mostly by {words.clip(place.factor)}: {place.points_ahead:,} against its {place.points:,}."
    return f"{ahead}, {mostly}by priority: {place.priority_ahead:,} against its {place.priority:,}."


def describe_requeue(requeue: Requeue, clock: words.Clock) -> str:
    at = f" at {clock.tell(requeue.at)}" if requeue.at else ""
    again = f", for the {words.ordinal(requeue.times)} time" if requeue.times > 1 else ""
    sentences = [f"It had started, and was put back in the queue{at}{again}."]
    if requeue.last_run:
        sentences.append(f"That run {_ending(requeue.last_run)}.")
    else:
        sentences.append("The scheduler does not say whether it was preempted, lost a node or was requeued by hand.")
    if requeue.paused_until:
        sentences.append(
            f"After a requeue the scheduler makes a job pause, here until {clock.tell(requeue.paused_until)}."
        )
    return " ".join(sentences)

"""The limits on running jobs that the server and its queues have, in the new syntax and in the old."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from schedwatch.model.limits import JOBS, JobClass, Limit
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.text import Fields

_ENTRY = re.compile(r"\[\s*([ugpo])\s*:\s*([^=\]]+?)\s*=\s*([^\]\s]+)\s*\]")
_NOUNS = {"u": "user", "g": "group", "p": "project", "o": ""}
# Each of these has one figure: for all jobs together, or for each user or group.
_PLAIN = {
    **{"max_running": "", "resources_available": ""},
    **{"max_user_run": "user", "max_user_res": "user", "max_group_run": "group", "max_group_res": "group"},
}


class Entry(NamedTuple):
    """One figure of a limit."""

    # As PBS names it, such as `max_run_res.ncpus`, and its queue, which is empty for the server's.
    attribute: str
    queue: str
    # "user", "group" or "project", or empty for all jobs together. Without `who`, it holds for each of them.
    noun: str
    who: str
    value: str

    @property
    def resource(self) -> str:
        return self.attribute.partition(".")[2]

    @property
    def name(self) -> str:
        return f"{self.attribute} of queue {self.queue}" if self.queue else f"the server's {self.attribute}"

    @property
    def comment(self) -> str:
        """What the scheduler says of a job that it holds back."""
        _, queue, noun, who, _ = self
        place = f"Queue {queue}" if queue else "Server"
        if resource := self.resource:
            whose = f"{noun} {who}'s" if who else "overall"
            if noun and not who:
                return f"{place} per-{noun} limit reached on resource {resource}"
            return f"would exceed {whose} limit on resource {resource} in {f'queue {queue}' if queue else 'complex'}"
        if not noun or who:
            return f"{place} job limit reached for {noun} {who}" if who else f"{place} job limit has been reached."
        place = "server" if not queue else f"queue {queue}'s" if noun == "project" else f"queue {queue}"
        return f"{noun.title()} has reached {place} running {'job ' if noun == 'user' else ''}limit."

    def describe(self) -> str:
        whose = f" for {self.noun} {self.who}" if self.who else f" for each {self.noun}" if self.noun else ""
        return f"{self.name} is {self.value}{whose}"


def entries_of(fields: Fields, queue: str = "") -> Iterator[Entry]:
    """Soft limits are left out: they only make jobs easier to preempt."""
    for attribute, value in fields.items():
        kind = attribute.partition(".")[0]
        if kind in ("max_run", "max_run_res"):
            for letter, who, allowed in _ENTRY.findall(value):
                who = "" if who in ("PBS_GENERIC", "PBS_ALL") else who.strip("\"'")
                yield Entry(attribute, queue, _NOUNS[letter], who, allowed)
        elif kind in _PLAIN and (kind != "resources_available" or text.amount(value) is not None):
            yield Entry(attribute, queue, _PLAIN[kind], "", value)


def limits_of(entries: list[Entry], resources: Mapping[str, str]) -> dict[Entry, Limit]:
    """`resources` has, by PBS's name, ours for each that a job's record shows."""
    # An entry for one user or project replaces the one for each, which then holds only where the scheduler says so.
    replaced = {(entry.attribute, entry.queue, entry.noun) for entry in entries if entry.who}
    found = {}
    for entry in entries:
        resource = resources.get(entry.resource) if entry.resource else JOBS
        each, noun = not entry.who, entry.noun
        found[entry] = Limit(
            name=entry.name,
            user=entry.who if noun == "user" else "",
            account=entry.who if noun != "user" else "",
            accounts=(entry.who,) if noun == "project" and not each else (),
            only=JobClass(queues=(entry.queue,)) if entry.queue else None,
            counts_suspended=False,
            resource=resource or entry.resource,
            per="user" if each and noun == "user" else "account" if each and noun == "project" else "all",
            # An ordinary user is not shown a job's group.
            allowed=text.amount(entry.value) if resource and noun != "group" else None,
            enforced=not (each and (entry.attribute, entry.queue, noun) in replaced),
            reasons=(f"Not Running: {entry.comment}", f"Can Never Run: {entry.comment}"),
        )
    return found

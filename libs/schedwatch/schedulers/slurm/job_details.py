"""Runs the commands that show what squeue leaves unclear about waiting jobs."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from heapq import nsmallest

from schedwatch.model.errors import PollError
from schedwatch.model.job_finder import JobFinder
from schedwatch.model.observation import Job, Observation
from schedwatch.model.times import LATEST
from schedwatch.schedulers.slow_facts import SlowFact, SpareTime
from schedwatch.schedulers.slurm.commands import SlurmCommands
from schedwatch.schedulers.slurm.details import Details, Shown, parse_excluded, parse_shown
from schedwatch.schedulers.slurm.jobs import Jobs
from schedwatch.schedulers.slurm.text_listings import JobLines

_FIRST_WITH_EXCLUDED = "24.05"
# One `scontrol show job` for all costs the controller as much as a poll, and prints ten times as much.
_MOST_JOBS_SHOWN_AT_ONCE, _MOST_SHOWN_ONE_BY_ONE = 5000, 5


class JobDetails:
    """Keeps the listing's details up to date."""

    def __init__(self, commands: SlurmCommands, listing: JobLines, asked: Collection[str]) -> None:
        self._commands, self._listing, self._asked = commands, listing, asked
        self._shown = SlowFact[dict[str, Shown]]("job details")
        self._excluded = SlowFact[dict[str, str]]("excluded nodes")
        self._lacks_excluded = False

    def set_release(self, release: str | None) -> None:
        if self._lacks_excluded != bool(release and release < _FIRST_WITH_EXCLUDED):
            self._lacks_excluded = not self._lacks_excluded
            self._listing.details = self._details()
            self._listing.forget()

    async def refresh(self, jobs: Jobs, spare: SpareTime) -> None:
        unclear = jobs.waiting.unclear
        to_show = [found for unread, found in unclear.items() if unread != ("excluded_nodes",)]
        changed = bool(to_show) and await self._shown.refresh(
            partial(self._show, to_show, jobs.odd_names.values()), spare, early=True
        )
        # Also with no new job: an owner may change the nodes that a waiting one excludes.
        if self._lacks_excluded and jobs.waiting.jobs:
            is_new = any("excluded_nodes" in unread for unread in unclear)
            changed |= await self._excluded.refresh(self._list_excluded, spare, early=is_new)
        if not changed:
            return
        old, new = self._listing.details, self._details()
        self._listing.details = new
        shown, listed = new.shown.keys() - old.shown.keys(), new.excluded is not old.excluded
        self._listing.convert_again(
            lambda job: _number(job) in shown or (listed and "excluded_nodes" in job.needs.unread)
        )
        jobs.update()
        # An owner has changed what only these commands show, of a job that was clear.
        if altered := _altered(new.shown, old.shown) | _altered(new.excluded or {}, old.excluded or {}):
            self._listing.forget(lambda job: not altered.isdisjoint((_number(job), job.alias)))

    def _details(self) -> Details:
        return Details(self._shown.value or {}, self._excluded.value or {} if self._lacks_excluded else None)

    async def _show(self, groups: list[dict[str, Job]], names: Collection[str]) -> dict[str, Shown]:
        unclear, jobs = [job for group in groups for job in group.values()], self._listing.records
        if self._asked:
            finder = JobFinder(Observation(cluster="", at=LATEST, jobs={job.id: job for job in unclear}))
            unclear = [job for wanted in self._asked for job in finder.find(wanted)]
        shown = dict(self._shown.value or {})
        if len(unclear) > _MOST_SHOWN_ONE_BY_ONE and len(jobs) <= _MOST_JOBS_SHOWN_AT_ONCE:
            output = await self._commands.run("scontrol", "-a", "-o", "show", "job")
            waiting = {_number(job) for job in jobs.values() if job.state == "pending"}
            return parse_shown(output, names, waiting.intersection(shown).union(map(_number, unclear)))
        if len(shown) > len(jobs) // 20:
            listed = set(map(_number, jobs.values()))
            shown = {number: each for number, each in shown.items() if number in listed}
        for job in nsmallest(_MOST_SHOWN_ONE_BY_ONE, unclear, key=lambda job: job.waiting_since or LATEST):
            # It may have gone since it was listed.
            with suppress(PollError):
                output = await self._commands.run("scontrol", "-a", "-o", "show", "job", _number(job))
                shown |= parse_shown(output, names, {_number(job)})
        return shown

    async def _list_excluded(self) -> dict[str, str]:
        return parse_excluded(await self._commands.output("squeue", "-a", "-h", "-t", "PD", "-o", "%A,%x"))


def _number(job: Job) -> str:
    """All the tasks of an array ask for the same."""
    return job.array or job.alias or job.id


def _altered(new: Mapping[str, object], old: Mapping[str, object]) -> set[str]:
    return set() if new is old else {number for number, each in new.items() if old.get(number, each) != each}

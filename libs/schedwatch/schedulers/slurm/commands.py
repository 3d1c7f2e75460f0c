import os
import re
import secrets
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from heapq import nsmallest
from typing import TypeVar

from schedwatch.model.errors import PollError
from schedwatch.model.job_finder import JobFinder
from schedwatch.model.limits import License
from schedwatch.model.observation import Job, Node, Observation
from schedwatch.model.records import Amount
from schedwatch.model.times import LATEST
from schedwatch.schedulers.process import run_command
from schedwatch.schedulers.records import Refusals, Reuse
from schedwatch.schedulers.slow_facts import SlowFact, SpareTime
from schedwatch.schedulers.slurm import text
from schedwatch.schedulers.slurm.accounting import PROBED_JOB, Answer, failed_with
from schedwatch.schedulers.slurm.configuration import Configuration, parse_configuration
from schedwatch.schedulers.slurm.counters import Counters, parse_counters
from schedwatch.schedulers.slurm.details import NO_DETAILS, Details, Shown, parse_excluded, parse_shown
from schedwatch.schedulers.slurm.diagnostics import parse_diagnostics
from schedwatch.schedulers.slurm.health import HealthCheck, Stopwatch
from schedwatch.schedulers.slurm.licenses import read_licenses
from schedwatch.schedulers.slurm.limits import LimitTable
from schedwatch.schedulers.slurm.limits_text import read_limits
from schedwatch.schedulers.slurm.priority import read_priority_factors
from schedwatch.schedulers.slurm.records import OptionalReply, Overhead, build_observation, read_optional
from schedwatch.schedulers.slurm.rules import Rules

T = TypeVar("T")

# With FederationParameters=fed_display, the commands would list the other clusters too.
_LOCAL = {f"{command}_LOCAL": "1" for command in ("SQUEUE", "SINFO", "SCONTROL")}
_SETTINGS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", **_LOCAL}
# A login's profile may set these, and they would filter or reshape the output.
_FILTERS = (
    *(f"SQUEUE_{name}" for name in ("ACCOUNT", "ARRAY", "FEDERATION", "FORMAT", "FORMAT2", "LICENSES")),
    *(f"SQUEUE_{name}" for name in ("NAMES", "PARTITION", "PRIORITY", "QOS", "SIB", "SIBLING", "SORT")),
    *("SQUEUE_STATES", "SQUEUE_USERS", "SINFO_FEDERATION", "SINFO_FORMAT", "SINFO_PARTITION", "SINFO_SORT"),
    *("SLURM_JSON", "SLURM_YAML"),
)
_OLDEST_RELEASE, _FIRST_WITH_EXCLUDED = "21.08", "24.05"
# One `scontrol show job` for all costs the controller as much as a poll, and prints ten times as much.
_MOST_JOBS_SHOWN_AT_ONCE, _MOST_SHOWN_ONE_BY_ONE = 5000, 5


class Commands:
    """Runs Slurm's commands, in an environment that fixes their output."""

    def __init__(self, prefix: Sequence[str]) -> None:
        # Set by `env` and not by us, because a prefix such as ssh passes on no environment.
        # No argument needs quoting, so any prefix will do.
        settings = [*(f"-u{name}" for name in _FILTERS), *(f"{key}={value}" for key, value in _SETTINGS.items())]
        self._prefix = [*prefix, "env", *settings] if prefix else []
        # Only a prefix may aim the commands at another cluster: what we inherit would aim them all.
        inherited = {key: value for key, value in os.environ.items() if key not in (*_FILTERS, "SLURM_CLUSTERS")}
        self._environment = inherited if prefix else inherited | _SETTINGS

    async def run(self, *command: str) -> bytes:
        missing = "install Slurm's client commands, or give a slurmrestd URL or a command_prefix"
        return await run_command(
            [*self._prefix, *command],
            label=command[0],
            environment=self._environment,
            if_missing="correct this cluster's command_prefix" if self._prefix else missing,
            if_failed="check that `scontrol ping` works for this user",
        )

    async def output(self, *command: str) -> str:
        return (await self.run(*command)).decode(errors="replace")

    async def release(self) -> str | None:
        """That of the commands, which may be older than the controller."""
        found = re.match(r"slurm\S* (\d\d\.\d\d)", await self.output("squeue", "--version"))
        return found[1] if found else None

    async def configuration(self) -> Configuration:
        return parse_configuration(await self.output("scontrol", "show", "config"))

    async def probe_accounting(self) -> Answer:
        try:
            await self.run("sacct", "-n", "-X", "-j", PROBED_JOB, "-o", "JobID")
        except PollError as error:
            return failed_with(str(error).rpartition("; ")[0].replace("sacct: error: ", ""))
        return Answer("up")

    async def overheads(self) -> dict[str, Overhead]:
        return text.parse_overheads(await self.output("scontrol", "-a", "-o", "show", "node"))

    async def limits(self) -> LimitTable | None:
        return await read_limits(self.run)

    async def licenses(self) -> dict[str, License]:
        return await read_licenses(self.run)

    async def priority_factors(self, observation: Observation, asked: Collection[str]) -> dict[str, dict[str, int]]:
        return await read_priority_factors(self.run, observation, asked)


class CommandSource:
    """Reads Slurm through its text commands, which cost the controller a hundredth of what JSON does."""

    def __init__(self, prefix: Sequence[str], rules: Rules, health: HealthCheck) -> None:
        self._commands, self._rules, self._health = Commands(prefix), rules, health
        # What a command takes that asks the controller nothing: the cost of a prefix such as ssh.
        self._launch_seconds = 0.0
        self._counters = Counters()
        # Names can hold any byte, so a record ends with something that no user can guess.
        self._record_end = f"\x1e{secrets.token_hex(4)}"
        self._release = SlowFact[str]("release")
        self._overheads = SlowFact[dict[str, Overhead]]("node overheads")
        self._shown = SlowFact[dict[str, Shown]]("job details")
        self._excluded = SlowFact[dict[str, str]]("excluded nodes")
        self._details = NO_DETAILS
        self._jobs = Reuse[bytes, Job]("job", lambda line: text.parse_job(line, self._details))
        self._nodes = Reuse[tuple[bytes, ...], Node](
            "node", lambda lines: text.parse_node(lines, self._overheads.value)
        )

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        try:
            return [await self._read(cluster, at)]
        except BaseException:
            self._health.start_afresh()
            raise

    async def close(self) -> None:
        await self._health.close()

    async def _read(self, cluster: str, at: datetime) -> Observation:
        refusals, spare, watch = Refusals(), self._rules.spare_time(), Stopwatch()
        await self._check_release(spare)
        # Nodes come first: a job that ends in between is still listed, and explains what they held.
        node_lines = await self._records(text.NODE_FIELDS, "sinfo", "-N")
        job_lines = await self._records(text.JOB_FIELDS, "squeue", "-t", "all")
        queues = await self._optional(watch, text.parse_partitions, "scontrol", "-a", "-o", "show", "partition")
        if "Only one cluster" in queues.error:
            raise PollError("SLURM_CLUSTERS names several clusters; give each a [[cluster]] table of its own")
        reservations = await self._optional(watch, text.parse_reservations, "scontrol", "-o", "show", "reservation")
        self._counters = Counters()
        diagnostics = await self._optional(watch, self._parse_diagnostics, "sdiag")
        jobs = self._jobs.convert(job_lines, refusals)
        if waiting := [job for job in jobs if job.state == "pending"]:
            if await self._overheads.refresh(self._commands.overheads, spare):
                self._nodes.forget(bool)
            if await self._read_details([job for job in waiting if job.needs.unread], jobs, spare):
                self._jobs.forget(lambda job: job.needs.unread)
                jobs = self._jobs.convert(job_lines, Refusals())
        nodes = self._nodes.convert(text.group_node_lines(node_lines), refusals)
        observation = build_observation(cluster, at, nodes, jobs, queues, reservations, diagnostics, refusals)
        observation = await self._rules.added_to(observation, self._commands, spare)
        configuration, reply_seconds = self._rules.configuration, watch.longest - self._launch_seconds
        probe = self._commands.probe_accounting if configuration and configuration.health.accounting else None
        return await self._health.added_to(observation, configuration, self._counters, reply_seconds, probe, spare)

    def _parse_diagnostics(self, output: str, refusals: Refusals) -> dict[str, Amount]:
        self._counters = parse_counters(output)
        self._rules.note(self._counters)
        return parse_diagnostics(output, refusals)

    async def _read_release(self) -> str | None:
        watch = Stopwatch()
        with watch.timing():
            release = await self._commands.release()
        self._launch_seconds = watch.longest
        return release

    async def _check_release(self, spare: SpareTime) -> None:
        if await self._release.refresh(self._read_release, spare):
            self._update_details()
            self._jobs.forget(bool)
        if self._release.value and self._release.value < _OLDEST_RELEASE:
            raise PollError(
                f"Slurm {self._release.value} is too old to read; schedwatch needs {_OLDEST_RELEASE} or later"
            )

    def _update_details(self) -> None:
        lacks_field = self._release.value and self._release.value < _FIRST_WITH_EXCLUDED
        self._details = Details(self._shown.value or {}, self._excluded.value or {} if lacks_field else None)

    async def _read_details(self, unclear: list[Job], jobs: list[Job], spare: SpareTime) -> bool:
        """Whether anything new was read."""
        to_show = [job for job in unclear if job.needs.unread != ("excluded_nodes",)]
        changed = bool(to_show) and await self._shown.refresh(partial(self._show, to_show, jobs), spare, early=True)
        if any("excluded_nodes" in job.needs.unread for job in unclear):
            changed |= await self._excluded.refresh(self._list_excluded, spare, early=True)
        self._update_details()
        return changed

    async def _show(self, unclear: list[Job], jobs: list[Job]) -> dict[str, Shown]:
        if self._rules.asked:
            finder = JobFinder(Observation(cluster="", at=LATEST, jobs={job.id: job for job in unclear}))
            unclear = [job for wanted in self._rules.asked for job in finder.find(wanted)]
        names = {job.name for job in jobs}
        if len(unclear) > _MOST_SHOWN_ONE_BY_ONE and len(jobs) <= _MOST_JOBS_SHOWN_AT_ONCE:
            return parse_shown(await self._commands.output("scontrol", "-a", "-o", "show", "job"), names)
        listed = set(map(_number, jobs))
        shown = {number: each for number, each in self._details.shown.items() if number in listed}
        for job in nsmallest(_MOST_SHOWN_ONE_BY_ONE, unclear, key=lambda job: job.waiting_since or LATEST):
            # It may have gone since it was listed.
            with suppress(PollError):
                found = parse_shown(
                    await self._commands.output("scontrol", "-a", "-o", "show", "job", _number(job)), names
                )
                shown |= {number: each for number, each in found.items() if number == _number(job)}
        return shown

    async def _list_excluded(self) -> dict[str, str]:
        return parse_excluded(await self._commands.output("squeue", "-a", "-h", "-t", "PD", "-o", "%A,%x"))

    async def _records(self, fields: Sequence[str], *command: str) -> list[bytes]:
        layout = f":{text.FIELD_END},".join(fields) + f":{self._record_end}"
        output = await self._commands.run(*command, "-a", "-h", "--noconvert", "-O", layout)
        *lines, rest = output.split(f"{self._record_end}\n".encode())
        if rest.strip():
            raise PollError(f"the output of {command[0]} is cut short or is not Slurm's; run it by hand to see")
        return lines

    async def _optional(self, watch: Stopwatch, parse: Callable[[str, Refusals], T], *command: str) -> OptionalReply[T]:
        async def read(refusals: Refusals) -> T:
            with watch.timing():
                output = await self._commands.output(*command)
            return parse(output, refusals)

        return await read_optional(" ".join(command), read)


def _number(job: Job) -> str:
    """All the tasks of an array ask for the same."""
    return job.array or job.alias or job.id

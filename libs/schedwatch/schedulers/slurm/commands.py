import os
import secrets
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypeVar

from schedwatch.model.errors import PollError
from schedwatch.model.observation import Observation
from schedwatch.schedulers.process import run_command
from schedwatch.schedulers.records import Refusals, Reuse
from schedwatch.schedulers.slurm import text
from schedwatch.schedulers.slurm.privacy import PrivacyCheck
from schedwatch.schedulers.slurm.records import OptionalReply, build_observation, read_optional

T = TypeVar("T")

_SETTINGS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
# A login's profile may set these, and they would filter or reshape the output.
_FILTERS = (
    *(f"SQUEUE_{name}" for name in ("ACCOUNT", "ARRAY", "FEDERATION", "FORMAT", "FORMAT2", "LICENSES")),
    *(f"SQUEUE_{name}" for name in ("NAMES", "PARTITION", "PRIORITY", "QOS", "SIB", "SIBLING", "SORT")),
    *("SQUEUE_STATES", "SQUEUE_USERS", "SINFO_FEDERATION", "SINFO_FORMAT", "SINFO_PARTITION", "SINFO_SORT"),
    *("SLURM_CLUSTERS", "SLURM_JSON", "SLURM_YAML"),
)


class Commands:
    """Runs Slurm's commands, in an environment that fixes their output."""

    def __init__(self, prefix: Sequence[str]) -> None:
        # Set by `env` and not by us, because a prefix such as ssh passes on no environment.
        # No argument needs quoting, so any prefix will do.
        settings = [*(f"-u{name}" for name in _FILTERS), *(f"{key}={value}" for key, value in _SETTINGS.items())]
        self._prefix = [*prefix, "env", *settings] if prefix else []
        local = {key: value for key, value in os.environ.items() if key not in _FILTERS} | _SETTINGS
        self._environment = None if prefix else local

    async def run(self, *command: str) -> bytes:
        missing = "install Slurm's client commands, or give a slurmrestd URL or a command_prefix"
        return await run_command(
            [*self._prefix, *command],
            label=command[0],
            environment=self._environment,
            if_missing="correct this cluster's command_prefix" if self._prefix else missing,
            if_failed="check that `scontrol ping` works for this user",
        )

    async def configuration(self) -> text.Configuration:
        return text.parse_configuration((await self.run("scontrol", "show", "config")).decode(errors="replace"))


class CommandSource:
    """Reads Slurm through its text commands, which cost the controller a hundredth of what JSON does."""

    def __init__(self, prefix: Sequence[str], privacy: PrivacyCheck) -> None:
        self._commands, self._privacy = Commands(prefix), privacy
        # Names can hold any byte, so a record ends with something that no user can guess.
        self._record_end = f"\x1e{secrets.token_hex(4)}"
        self._jobs = Reuse("job", text.parse_job)
        self._nodes = Reuse("node", text.parse_node)

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        refusals, started = Refusals(), time.monotonic()
        # Nodes come first: a job that ends in between is still listed, and explains what they held.
        node_lines = await self._records(text.NODE_FIELDS, "sinfo", "-N")
        job_lines = await self._records(text.JOB_FIELDS, "squeue", "-t", "all")
        nodes = self._nodes.convert(text.group_node_lines(node_lines), refusals)
        jobs = self._jobs.convert(job_lines, refusals)
        queues = await self._optional(text.parse_partitions, "scontrol", "-a", "-o", "show", "partition")
        reservations = await self._optional(text.parse_reservations, "scontrol", "-o", "show", "reservation")
        diagnostics = await self._optional(text.parse_diagnostics, "sdiag")
        observation = build_observation(cluster, at, nodes, jobs, queues, reservations, diagnostics, refusals)
        return [await self._privacy.marked(observation, started, self._hides_jobs)]

    async def close(self) -> None:
        pass

    async def _records(self, fields: Sequence[str], *command: str) -> list[bytes]:
        layout = f":{text.FIELD_END},".join(fields) + f":{self._record_end}"
        output = await self._commands.run(*command, "-a", "-h", "--noconvert", "-O", layout)
        *lines, rest = output.split(f"{self._record_end}\n".encode())
        if rest.strip():
            raise PollError(f"the output of {command[0]} is cut short or is not Slurm's; run it by hand to see")
        return lines

    async def _optional(self, parse: Callable[[str, Refusals], T], *command: str) -> OptionalReply[T]:
        async def read(refusals: Refusals) -> T:
            return parse((await self._commands.run(*command)).decode(errors="replace"), refusals)

        return await read_optional(" ".join(command), read)

    async def _hides_jobs(self) -> bool:
        return (await self._commands.configuration()).hides_jobs

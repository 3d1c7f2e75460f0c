"""A scheduler's own commands, run here or behind a prefix, in an environment that fixes their output."""

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import ClassVar

from schedwatch.model.errors import PollError
from schedwatch.model.words import clip
from schedwatch.schedulers.process import Outcome, run_to_end

# These hand their arguments to a shell as one line.
_REMOTE_SHELLS = frozenset({"ssh", "rsh", "autossh"})


def unknown_output(scheduler: str, command: str, output: bytes | str) -> PollError:
    start = output.lstrip()[:200]
    lines = (start.decode(errors="replace") if isinstance(start, bytes) else start).strip().splitlines()
    printed = f'"{clip(lines[0], 60)}"' if lines else "nothing"
    return PollError(f"`{command}` printed {printed}, which is not what {scheduler} prints; run it by hand to see")


def cut_short(command: str) -> PollError:
    return PollError(f"the output of `{command}` is cut short; run it by hand to see")


class Commands:
    """Each scheduler's subclass says how its commands are to be run."""

    SETTINGS: ClassVar[Mapping[str, str]] = {}
    # A login's profile may set these, and they would filter or reshape the output.
    FILTERS: ClassVar[Collection[str]] = ()
    # These aim the commands at another cluster. Only a prefix may do that: what we inherit would aim them all.
    NOT_INHERITED: ClassVar[Collection[str]] = ()
    IF_MISSING: ClassVar[str]
    IF_FAILED: ClassVar[str]

    def __init__(self, prefix: Sequence[str]) -> None:
        # Set by `env` and not by us, because a prefix such as ssh passes on no environment.
        settings = [*(f"-u{name}" for name in self.FILTERS), *map("=".join, self.SETTINGS.items())]
        self._prefix = [*prefix, "env", *settings] if prefix else []
        self._quotes = not _REMOTE_SHELLS.isdisjoint(map(os.path.basename, prefix))
        dropped = {*self.FILTERS, *self.NOT_INHERITED}
        inherited = {key: value for key, value in os.environ.items() if key not in dropped}
        environment = inherited if prefix else {**inherited, **self.SETTINGS}
        self._environment = {os.fsencode(key): os.fsencode(value) for key, value in environment.items()}

    async def attempt(self, *command: str, take: Callable[[bytes], object] | None = None) -> Outcome:
        """For a command whose exit status does not tell all."""
        return await run_to_end(
            [*self._prefix, *(map(shlex.quote, command) if self._quotes else command)],
            label=command[0],
            environment=self._environment,
            take=take,
            if_missing="correct this cluster's command_prefix" if self._prefix else self.IF_MISSING,
        )

    async def run(self, *command: str, take: Callable[[bytes], object] | None = None) -> bytes:
        """Its output, unless `take` is given that chunk by chunk."""
        return (await self.attempt(*command, take=take)).checked(command[0], self.IF_FAILED)

    async def output(self, *command: str) -> str:
        return (await self.run(*command)).decode(errors="replace")

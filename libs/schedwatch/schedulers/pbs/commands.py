"""The commands of PBS: those that a poll runs, and those that a notice suggests."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from schedwatch.model.errors import PollError
from schedwatch.model.observation import Hints
from schedwatch.schedulers.commands import Commands
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.lines import Lines
from schedwatch.schedulers.process import failure_of
from schedwatch.schedulers.records import Refusals

# Each of these names another server.
SERVER_VARIABLES = ("PBS_DEFAULT", "PBS_SERVER")

HINTS = Hints(
    nodes="pbsnodes -l",
    queue="qstat -Q -f {}",
    queue_nodes="pbsnodes -l",
    exits="qstat -x",
    scheduler="qmgr -c 'list sched'",
    node="pbsnodes -H {}",
    drain="pbsnodes -o {}",
    release="qrls -h s {}",
    spaced=True,
)


class NoHistoryError(PollError):
    """The server keeps no ended jobs."""


class PbsCommands(Commands):
    # Times are printed in the client's zone, without its name.
    SETTINGS: ClassVar[Mapping[str, str]] = {"TZ": "UTC", "LC_ALL": "C"}
    NOT_INHERITED: ClassVar[Collection[str]] = SERVER_VARIABLES
    IF_MISSING = "put PBS's commands on PATH, or set this cluster's command_prefix"
    IF_FAILED = "check that the PBS server is up, and that this account may ask it"

    async def read(self, *command: str) -> str:
        outcome = await self.attempt(*command)
        return text.decode(outcome.checked(command[0], self.IF_FAILED))

    async def list_into(self, lines: Lines[Any], refusals: Refusals, *command: str) -> None:
        lines.begin()
        outcome = await self.attempt(*command, take=lines.take_chunk)
        if b"not configured to maintain job history" in outcome.stderr:
            raise NoHistoryError(f"{command[0]} says that job history is off; run it by hand to see")
        outcome.checked(command[0], self.IF_FAILED)
        # qstat can complain, list nothing, and still exit with 0.
        if lines.is_empty and f"{command[0]}: ".encode() in outcome.stderr:
            raise failure_of(command[0], outcome.status, outcome.stderr, self.IF_FAILED)
        lines.finish(refusals)

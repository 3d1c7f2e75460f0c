from typing import ClassVar

from schedwatch.schedulers.source import CommandSettings


class LsfSettings(CommandSettings, frozen=True, kw_only=True):
    """A [[cluster]] that runs LSF."""

    telling_commands: ClassVar[tuple[str, ...]] = ("bjobs", "bhosts")

from typing import ClassVar

from schedwatch.schedulers.source import CommandSettings


class PbsSettings(CommandSettings, frozen=True, kw_only=True):
    """A [[cluster]] that runs PBS."""

    telling_commands: ClassVar[tuple[str, ...]] = ("qstat", "pbsnodes")

from typing import ClassVar

from schedwatch.schedulers.source import CommandSettings, Source, SourceState


class LsfSettings(CommandSettings, frozen=True, kw_only=True):
    """A [[cluster]] that runs LSF."""

    # It depends on whose LSF it is, which the reader looks up.
    hides_jobs: ClassVar[bool | None] = None
    telling_commands: ClassVar[tuple[str, ...]] = ("bjobs", "bhosts")

    def open(self, state: SourceState | None) -> Source:
        from schedwatch.schedulers.lsf.source import LsfSource

        return LsfSource(self.prefix, self.timeout, state)

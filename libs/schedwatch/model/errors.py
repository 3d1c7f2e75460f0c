"""The failures that schedwatch expects. Each message is one line that names the cause."""

from schedwatch.model.scrubbing import scrub


class SchedwatchError(Exception):
    """Shown to the user as it is, with no traceback."""

    def __str__(self) -> str:
        # It may quote a server or a library, and it ends up in notices, stored records and pages.
        return scrub(super().__str__())


class ConfigError(SchedwatchError):
    """The configuration or the command line must change."""


class PollError(SchedwatchError):
    """A scheduler could not be read."""


class OutageError(SchedwatchError):
    """The bus or the store is away. The same call will work once it is back."""

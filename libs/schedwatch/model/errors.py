"""The failures that schedwatch expects. Each message is one line that names the cause."""


class SchedwatchError(Exception):
    """Shown to the user as it is, with no traceback."""


class ConfigError(SchedwatchError):
    """The configuration or the command line must change."""


class PollError(SchedwatchError):
    """A scheduler could not be read."""


class OutageError(SchedwatchError):
    """The bus or the store is away. The same call will work once it is back."""

"""What a receiver's module provides: its settings, and a channel that they open."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Protocol

from msgspec import Meta

from schedwatch.model.errors import SchedwatchError
from schedwatch.model.notice import Notice
from schedwatch.model.settings import Duration, Settings
from schedwatch.model.severity import Severity


class RetryLaterError(SchedwatchError):
    def __init__(self, cause: str, after_seconds: float = 0) -> None:
        super().__init__(cause)
        self.after_seconds = after_seconds


class RefusedError(SchedwatchError):
    """The receiver will never take these notices."""


class Channel(Protocol):
    async def send(self, notices: Sequence[Notice]) -> None:
        """Returns once the receiver has them. No error names a secret."""

    async def close(self) -> None: ...


class ReceiverSettings(Settings, frozen=True, kw_only=True):
    """The keys of every [[receiver]]. Each type adds its own."""

    # How many notices that have piled up go out as one message.
    batch: ClassVar[int] = 1

    name: Annotated[str, Meta(min_length=1, max_length=100)]
    type: str
    min_severity: Severity = "info"
    # The least time between two messages.
    pace: Duration = Duration()
    timeout: Duration = Duration(seconds=10)

    def open(self) -> Channel:
        """Raises ConfigError if a secret is missing or malformed."""
        raise NotImplementedError

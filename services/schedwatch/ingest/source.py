"""What a scheduler's package provides: its settings, and a source that they open."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Annotated, Generic, Protocol, Self, TextIO, TypeVar

import msgspec
import structlog
from msgspec import Meta

from schedwatch.model.errors import ConfigError, PollError
from schedwatch.model.observation import Observation
from schedwatch.model.settings import Duration, Settings
from schedwatch.model.urls import split_http_url
from schedwatch.model.words import clip
from schedwatch.store import Store

RawT = TypeVar("RawT")
RecordT = TypeVar("RecordT")

MAX_REPLY_BYTES = 4 * 2**30


class Source(Protocol):
    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        """One look, or for a scheduler that pushes, those since the last call.

        Raises PollError, with what to do about it, if the scheduler cannot be read.
        """

    async def close(self) -> None: ...


class Importer(Protocol):
    def __call__(
        self, text: TextIO, columns: list[str], zone: tzinfo, complain: Callable[[str], None]
    ) -> tuple[Iterator[bytes], list[str]]:
        """A scheduler's history as feed lines, and notes on what it cannot show."""


class ClusterSettings(Settings, frozen=True, kw_only=True):
    """The keys of every [[cluster]]. Each scheduler adds its own."""

    name: Annotated[str, Meta(min_length=1, max_length=100)]
    scheduler: str
    labels: dict[str, str] = {}
    poll: Duration = Duration(seconds=30)
    timeout: Duration = Duration(seconds=60)

    def __post_init__(self) -> None:
        if not self.name.isprintable():
            raise ValueError("a cluster's name must be printable")
        if min(self.poll, self.timeout) < Duration(milliseconds=10):
            raise ValueError("poll and timeout must be at least 10ms")

    @classmethod
    async def recognise(cls, url: str) -> Self | None:
        """Settings for `check URL`, if it is this scheduler that answers there."""
        return None

    def open(self, store: Store | None) -> Source:
        """There is no store for a single look."""
        raise NotImplementedError


async def observe(source: Source, cluster: ClusterSettings) -> list[Observation]:
    """One poll. A failure is an observation too."""
    at = datetime.now(UTC)
    seconds = cluster.timeout.total_seconds()
    try:
        async with asyncio.timeout(seconds):
            return await source.read(cluster.name, at)
    except TimeoutError:
        error = f"no answer within {seconds:g} s; check the scheduler, or raise this cluster's timeout"
    except (PollError, ConfigError) as failure:
        error = str(failure)
    except Exception as failure:
        # A fault in one reader must show as no_data, not as silence.
        structlog.get_logger().debug("reader failed", exc_info=True)
        error = f"its reader failed with {failure!r}; report this as a bug, with --log-level debug"
    return [Observation(cluster=cluster.name, at=at, scheduler=cluster.scheduler, error=clip(error, 500))]


class Refusals:
    """Keeps one unreadable record from costing the rest, and keeps its loss visible."""

    def __init__(self) -> None:
        self.count = 0
        self.first = ""

    def add(self, problem: str) -> None:
        self.count += 1
        self.first = self.first or clip(problem, 300)

    def convert(self, what: str, raws: Iterable[RawT], convert: Callable[[RawT], RecordT]) -> list[RecordT]:
        records, problem = [], ""
        for position, raw in enumerate(raws, 1):
            try:
                records.append(convert(raw))
            except (ValueError, OverflowError) as error:
                self.add(problem := f"{what} record {position}: {error}")
        return _unless_all_failed(what, records, problem)


class Reuse(Generic[RawT, RecordT]):
    """Converts only what has changed since the last poll, which is usually a few records in a hundred."""

    def __init__(self, what: str, convert: Callable[[RawT], RecordT | None], key: Callable[[RawT], int] = hash) -> None:
        self._what, self._convert, self._key = what, convert, key
        # By the hash of the raw record, which would be most of the memory if it were kept.
        self._known: dict[int, RecordT | None] = {}

    def convert(self, raws: Sequence[RawT], refusals: Refusals) -> list[RecordT]:
        keys = list(map(self._key, raws))
        records, problem = list(map(self._known.get, keys)), ""
        for position in [position for position, record in enumerate(records) if record is None]:
            try:
                records[position] = self._convert(raws[position])
            except (ValueError, OverflowError) as error:
                refusals.add(problem := f"{self._what} record {position + 1}: {error}")
        self._known = dict(zip(keys, records, strict=True))
        return _unless_all_failed(self._what, list(filter(None, records)), problem)


def _unless_all_failed(what: str, records: list[RecordT], problem: str) -> list[RecordT]:
    if problem and not records:
        raise PollError(f"no {what} record can be read ({problem}); schedwatch may need an upgrade")
    return records


def record_decoder(wire: type[RawT]) -> Callable[[msgspec.Raw], RawT]:
    decode = msgspec.json.Decoder(wire).decode
    return lambda raw: decode(str(raw, "utf-8", "replace"))


def decode_each(what: str, raws: Iterable[msgspec.Raw], wire: type[RawT], refusals: Refusals) -> list[RawT]:
    return refusals.convert(what, raws, record_decoder(wire))


def require_http_url(url: str) -> None:
    parts = split_http_url(url)
    if parts.username or parts.query:
        raise ValueError("url must hold no password or query; give credentials as token_env or token_file")

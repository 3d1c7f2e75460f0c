"""One line of a feed, and how its records merge into those already known."""

from contextlib import suppress
from datetime import UTC
from functools import cache, lru_cache
from sys import intern
from types import NoneType
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import fields, replace

from schedwatch.model.codec import VERSION, NewerVersionError, UnreadableError
from schedwatch.model.observation import Amount, Instant, Job, Node, Observation, Queue, Reservation, Resources
from schedwatch.model.packing import Collection
from schedwatch.model.reasons import SENTENCES, Reason

RecordT = TypeVar("RecordT", Node, Queue, Job)
Patch = dict[str, Any]


_ON_THE_LINE = ("version", "cluster", "at", "error", "replayed", "nodes", "queues", "jobs")
RECORDED_FIELDS = [name for name in Observation.__struct_fields__ if name not in _ON_THE_LINE]
_YEARS = range(1971, 3000)


class Line(Struct, kw_only=True, omit_defaults=True):
    at: Instant
    version: int = 0
    cluster: str = ""
    full: bool = False
    error: str | None = None
    nodes: list[Any] = []
    queues: list[Any] = []
    jobs: list[Any] = []
    removed: dict[Collection, list[str]] = {}
    # These two are replaced whole.
    reservations: list[Reservation] | None = None
    diagnostics: dict[str, Amount] | None = None
    # A recording's changes to the observation's other fields. Its records are taken as they are.
    recorded: Patch | None = None


_LINE_KEYS = frozenset(Line.__struct_fields__)


def parse_line(text: bytes) -> tuple[Line, set[str]]:
    """The line, and any of its keys that mean nothing."""
    try:
        found = msgspec.json.decode(text.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"it is not one whole JSON object in UTF-8 ({error})") from None
    if isinstance(found, dict) and isinstance(version := found.get("version"), int) and version > VERSION:
        raise NewerVersionError(f"it has format version {version}, and this release reads {VERSION}; upgrade")
    try:
        line = msgspec.convert({key: value for key, value in found.items() if value is not None}, Line, strict=False)
    except AttributeError:
        raise UnreadableError("it is not a JSON object; write one object on each line") from None
    except msgspec.ValidationError as error:
        hint = '; write times like "2026-09-11T06:41:17Z"' if str(error).endswith("`$.at`") else ""
        raise UnreadableError(f"{error}{hint}") from None
    if line.at.year not in _YEARS:
        raise UnreadableError(f"`at` is in the year {line.at.year}")
    line.at = line.at.astimezone(UTC)
    return line, found.keys() - _LINE_KEYS


@cache
def _takes_null(kind: type[Struct]) -> dict[str, bool]:
    return {field.name: NoneType in get_args(field.type) for field in fields(kind)}


def unknown_fields(kind: type[Struct], patch: Patch) -> set[str]:
    return patch.keys() - _takes_null(kind).keys()


def merge(kind: type[RecordT], old: RecordT | None, patch: Patch) -> RecordT:
    """Field by field. A null resets a field. Raises ValueError, which names the field."""
    takes_null = _takes_null(kind)
    given = {name: value for name, value in patch.items() if value is not None or takes_null.get(name)}
    if isinstance(old, Job):
        given.setdefault("state", old.state)
    try:
        # Not strict: `4.0` and `"4"` can mean only one thing.
        new = msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        states = get_args(next(field.type for field in fields(kind) if field.name == "state"))
        raise ValueError(f"{error}; use one of {', '.join(states)}" if "`$.state`" in str(error) else error) from None
    if isinstance(new, Job):
        new = _sharing(new)
    if old is None:
        return new
    return replace(old, **{name: getattr(new, name) for name in patch if name in takes_null})


@lru_cache(maxsize=65536)
def _resources(*items: tuple[str, Amount]) -> Resources:
    return {intern(name): amount for name, amount in items}


def _sharing(job: Job) -> Job:
    """Jobs ask for the same few things. Sharing them keeps a whole cluster in the processor's cache."""
    placement = {intern(node): _resources(*share.items()) for node, share in job.placement.items()}
    return replace(job, queue=intern(job.queue), request=_resources(*job.request.items()), placement=placement)


def read_reason(value: object) -> Reason | None:
    """`pending_reason`: an object, or that object as a JSON string. Anything unparseable is no reason."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(value)
    if not isinstance(value, dict) or not isinstance(name := value.get("main_reason_name"), str) or not name:
        return None
    raw, detail = value.get("raw"), value.get("detail")
    flags = (value.get("inferred") is True, value.get("maintenance") is True)
    return _reason(name, raw if isinstance(raw, str) else name, *flags, detail if isinstance(detail, str) else "")


@lru_cache(maxsize=1024)
def _reason(name: str, raw: str, inferred: bool, maintenance: bool, detail: str) -> Reason:
    return Reason(name if name in SENTENCES else "unknown", raw, inferred, maintenance, detail)


def write_reason(reason: Reason | None) -> Patch | None:
    if reason is None:
        return None
    others: Patch = msgspec.to_builtins(reason)
    return {"main_reason_name": others.pop("code"), "raw": reason.raw} | others

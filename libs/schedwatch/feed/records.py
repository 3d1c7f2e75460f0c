"""Reads a line's records as senders write them. Each function adds to `notes` what it does not take as it stands."""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from sys import intern
from types import NoneType
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import fields, replace

from schedwatch.feed.exact import RECORDED_FIELDS
from schedwatch.feed.format import Line, Patch, decode_record, known_fields
from schedwatch.model import hostlist
from schedwatch.model.codec import UnreadableError
from schedwatch.model.observation import Job, Needs, Node, Observation, Queue, Reservation
from schedwatch.model.reasons import SENTENCES, Reason
from schedwatch.model.records import Amount, Resources
from schedwatch.model.scheduler_health import SchedulerHealth
from schedwatch.model.times import bounded
from schedwatch.model.words import clip

RecordT = TypeVar("RecordT", Node, Queue, Job)
StructT = TypeVar("StructT", bound=Struct)
Kind = type[Node] | type[Queue] | type[Job]

KINDS: dict[str, Kind] = {"queues": Queue, "nodes": Node, "jobs": Job}
KEY_FIELD: dict[Kind, str] = {Queue: "name", Node: "name", Job: "id"}

_MAX_NAME = 255
_STRUCTS = (Node, Queue, Job, Needs, Reservation)
_FIELDS = {kind: frozenset(kind.__struct_fields__) for kind in _STRUCTS}
_FIELDS[Job] |= {"pending_reason"}
_HEALTH_FIELDS = frozenset(SchedulerHealth.__struct_fields__)
_NULLABLE: dict[type, set[str]] = {
    kind: {each.name for each in fields(kind) if NoneType in get_args(each.type)} for kind in _STRUCTS
}
_TIMES = {kind: [name for name in kind.__struct_fields__ if name.endswith("_at")] for kind in _STRUCTS}
_RESOURCE_FIELDS = frozenset({"capacity", "allocated", "foreign", "missing", "quota", "request"})
_TIDIED = _RESOURCE_FIELDS | {"queue", "placement", "load", "planned_nodes", "needs", *_TIMES[Job], *_TIMES[Node]}
# "Not set", in the spellings that are no valid time with a zone.
_NO_TIME = re.compile(r"\s*$|000[01]-|1970-01-01|9999-")
_ALWAYS, _FOR_EVER = datetime(1971, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC)


def read_patch(kind: Kind, raw: Raw, notes: list[str]) -> tuple[str, Patch]:
    """A record's key, and the fields that it gives. Raises ValueError if it has no usable key."""
    patch = record if isinstance(record := decode_record(raw), dict) else {}
    if not _FIELDS[kind].issuperset(patch):
        patch = known_fields(patch, _FIELDS[kind], kind.__name__.lower(), notes)
    key_field = KEY_FIELD[kind]
    key = patch.get(key_field)
    if type(key) is int or (type(key) is float and key.is_integer()):
        key = patch[key_field] = str(int(key))
    if not isinstance(key, str) or not 0 < len(key) <= _MAX_NAME:
        raise ValueError(f"it needs `{key_field}`, a string of 1 to {_MAX_NAME} characters")
    if kind is Node and not hostlist.RESERVED_CHARACTERS.isdisjoint(key):
        raise ValueError(f"a node's name cannot hold a comma or a bracket, as {clip(key)} does")
    if kind is Job:
        if "pending_reason" in patch or isinstance(patch.get("reason"), str):
            patch["reason"] = _read_reason(patch.pop("pending_reason", patch.get("reason")), notes)
        if isinstance(needs := patch.get("needs"), dict) and not _FIELDS[Needs].issuperset(needs):
            patch["needs"] = known_fields(needs, _FIELDS[Needs], "job's `needs`", notes)
    return key, patch


def merge(kind: type[RecordT], old: RecordT | None, patch: Patch, notes: list[str], *, exact: bool = False) -> RecordT:
    """Field by field. A null resets a field. Raises ValueError, which names the field.

    `exact` keeps resources as a recording has them.
    """
    new = _convert(kind, {"state": old.state} | patch if isinstance(old, Job) else patch, notes)
    changes: Patch = {} if old is None else {name: getattr(new, name) for name in patch}
    for name in filter(_TIDIED.__contains__, patch):
        value = getattr(new, name)
        if name in _RESOURCE_FIELDS:
            changes[name] = _resources(exact, *value.items())
        elif name == "queue":
            # Jobs ask for the same few things. Sharing them keeps a whole cluster in the processor's cache.
            changes[name] = intern(value)
        elif name == "placement":
            changes[name] = {intern(node): _resources(exact, *share.items()) for node, share in value.items()}
        elif name == "load":
            changes[name] = value if value is None or math.isfinite(value) else _no_load(value, notes)
        elif name == "planned_nodes":
            hostlist.validate(value)
        elif name == "needs":
            for nodes in (value.required_nodes, value.allowed_nodes, value.excluded_nodes):
                hostlist.validate(nodes)
        else:
            changes[name] = bounded(value)
    return replace(old or new, **changes)


def _convert(kind: type[StructT], patch: Patch, notes: list[str]) -> StructT:
    try:
        return _convert_as_it_is(kind, patch)
    except msgspec.ValidationError:
        patch = {name: _respell(name, value, notes) for name, value in patch.items()}
    try:
        return _convert_as_it_is(kind, patch)
    except msgspec.ValidationError as error:
        if "`$.state`" not in str(error):
            raise
        states = get_args(next(field.type for field in fields(kind) if field.name == "state"))
        raise ValueError(f"{error}; use one of {', '.join(states)}") from None


def _convert_as_it_is(kind: type[StructT], patch: Patch) -> StructT:
    if None in patch.values():
        patch = {name: value for name, value in patch.items() if value is not None or name in _NULLABLE[kind]}
    # Not strict: `4.0` and `"4"` can mean only one thing.
    return msgspec.convert(patch, kind, strict=False)


def _respell(name: str, value: object, notes: list[str]) -> object:
    if not isinstance(value, str):
        return value
    if name in ("state", "failure"):
        return _keyword(value)
    if name.endswith("_at") and _NO_TIME.match(value):
        return None
    if name == "load":
        try:
            return float(value)
        except ValueError:
            return _no_load(value, notes)
    return value


def _keyword(text: str) -> str:
    return re.sub("[ -]", "_", plain_spelling(text))


@lru_cache(maxsize=1024)
def plain_spelling(text: str) -> str:
    """The same for words that differ only in case, in Unicode form, or in the spaces and full stop around them."""
    return unicodedata.normalize("NFKC", text).strip().removesuffix(".").lower()


def _no_load(value: object, notes: list[str]) -> Any:
    """Refusing the node for its load would hide its state."""
    notes.append(f"a node's load of {clip(repr(value))} is read as null")
    return None


@lru_cache(maxsize=65536)
def _resources(exact: bool, *items: tuple[str, Amount]) -> Resources:
    return {
        intern(name if exact else _resource_name(name)): int(amount) if amount == int(amount) else amount
        for name, amount in items
    }


def _resource_name(name: str) -> str:
    general, colon, kind = name.partition(":")
    return general.lower() + colon + kind if general.lower() in ("cpu", "gpu", "memory") else name


def _read_reason(value: object, notes: list[str]) -> Reason | None:
    """An object, that object as a JSON string, or its name alone."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(value)
    elif isinstance(value, str):
        return None if _keyword(value) in ("", "none", "null") else _reason(value, value, False, False, "", "")
    if not isinstance(value, dict) or not isinstance(name := value.get("main_reason_name"), str):
        if value:
            notes.append(
                "a job's pending_reason is neither a word nor an object with `main_reason_name`; it is ignored"
            )
        return None
    flags = (value.get("inferred") is True, value.get("maintenance") is True)
    texts = {key: text for key, text in value.items() if isinstance(text, str)}
    return (
        _reason(name, texts.get("raw", name), *flags, texts.get("detail", ""), texts.get("nodes", "")) if name else None
    )


@lru_cache(maxsize=1024)
def _reason(name: str, raw: str, inferred: bool, maintenance: bool, detail: str, nodes: str) -> Reason:
    hostlist.validate(nodes)
    if (code := _keyword(name)) in SENTENCES:
        return Reason(code, code if raw == name else raw, inferred, maintenance, detail, nodes)
    return Reason("unknown", raw, inferred, maintenance, detail, nodes)


def read_reservations(records: list[Raw], notes: list[str]) -> dict[str, Reservation]:
    """Raises ValueError for any bad one: a list with one left out would say that its nodes are free."""
    reservations = {}
    for position, raw in enumerate(records, 1):
        try:
            if not isinstance(record := decode_record(raw), dict):
                raise ValueError("it is not an object")
            patch = known_fields(record, _FIELDS[Reservation], "reservation", notes)
            for name, unset in (("starts_at", _ALWAYS), ("ends_at", _FOR_EVER)):
                if name in patch and _respell(name, patch[name], notes) is None:
                    patch[name] = _FOR_EVER if str(patch[name]).startswith("9999-") else unset
            reservation = _checked(_convert(Reservation, patch, notes))
        except ValueError as error:
            raise ValueError(f"reservation record {position} is refused: {error}") from None
        reservations[reservation.name] = reservation
    return reservations


def _checked(reservation: Reservation) -> Reservation:
    hostlist.validate(reservation.nodes)
    starts_at = bounded(reservation.starts_at) or (_FOR_EVER if reservation.starts_at > _FOR_EVER else _ALWAYS)
    return replace(reservation, starts_at=starts_at, ends_at=bounded(reservation.ends_at) or _FOR_EVER)


def read_diagnostics(given: Patch, notes: list[str]) -> dict[str, Amount]:
    figures: dict[str, Amount] = {}
    for name, value in given.items():
        try:
            figures |= msgspec.convert({name: value}, dict[str, Amount], strict=False)
        except msgspec.ValidationError:
            notes.append(f"the diagnostic {clip(name)} is not a number of 0 or more; it is ignored")
    return figures


def read_health(given: Patch, notes: list[str]) -> SchedulerHealth:
    """A field that cannot be read is not known."""
    health = SchedulerHealth()
    for name, value in known_fields(given, _HEALTH_FIELDS, "line's `health`", notes).items():
        if name in ("accounting", "scheduling", "backfill") and isinstance(value, str):
            value = _keyword(value)
        try:
            if value is not None:
                read = msgspec.convert({name: value}, SchedulerHealth, strict=False)
                health = replace(health, **{name: getattr(read, name)})
        except msgspec.ValidationError as error:
            notes.append(f"`health.{name}` is ignored: {clip(str(error), 120)}")
    return health


def read_recorded(line: Line) -> Patch:
    """The observation's fields that a line of a recording sets, and always its `clock_steps`."""
    if line.recorded is None:
        return {}
    try:
        recorded = msgspec.convert({**line.recorded, "cluster": "", "at": line.at}, Observation)
        header = {name: getattr(recorded, name) for name in line.recorded if name in RECORDED_FIELDS}
        if recorded.reservations:
            header["reservations"] = {name: _checked(each) for name, each in recorded.reservations.items()}
    except ValueError as error:
        raise UnreadableError(f"in `recorded`: {error}") from None
    header["reason_logs"] = {
        key: tuple(replace(entry, first_at=bounded(entry.first_at), last_at=bounded(entry.last_at)) for entry in log)
        for key, log in recorded.reason_logs.items()
    }
    header["earlier_exits"] = {
        key: replace(job, **{name: bounded(getattr(job, name)) for name in _TIMES[Job]})
        for key, job in recorded.earlier_exits.items()
    }
    return header | {"clock_steps": recorded.clock_steps}


def describe_refusal(kind: Kind, key: str, position: int, error: ValueError) -> str:
    return f"{kind.__name__.lower()} {clip(key) or f'record {position}'} is refused: {error}"

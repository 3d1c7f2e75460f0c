"""Observations as bytes, on the bus and in the store.

Each is whole. It has a base, which is an earlier observation; what has changed at each poll since; and the fields that
move. Each part is msgpack + zstd. A sender packs only the last poll's changes, and a receiver that has kept an earlier
observation of the series unpacks only those that it lacks.
"""

import os
import time
from functools import cache, lru_cache
from sys import intern
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import msgspec
import zstandard
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, fields, replace

from schedwatch.model.changes import compare, revised
from schedwatch.model.codec import UnreadableError, require_known
from schedwatch.model.observation import Job, Moving, Node, Observation, ReasonEntry
from schedwatch.model.tables import Column, Table, read_column, read_table, write_column, write_table

T = TypeVar("T")

Collection = Literal["nodes", "queues", "jobs", "reason_logs", "earlier_exits"]
COLLECTIONS: tuple[Collection, ...] = get_args(Collection)

_VERSION = 2
_OTHER_FIELDS = [name for name in Observation.__struct_fields__ if name not in (*COLLECTIONS, "moving")]
# Past this share of changed records, a new base costs less than carrying the changes along.
_REBASE_SHARE = 0.2
_MAX_UNPACKED_BYTES = 2 * 2**30
_KEEP_SECONDS = 600

_encode = msgspec.msgpack.Encoder().encode


class _Packed(Struct, kw_only=True, omit_defaults=True):
    version: int
    # One sender's observations of one cluster are a series, and are numbered. This is the number of the base.
    series: bytes = b""
    number: int = 0
    base: bytes = b""
    steps: list[bytes] = []
    moving: bytes = b""
    # In version 1 the base is a plain observation. So are these, with only the records that differ from it.
    changes: bytes = b""
    removed: dict[Collection, list[str]] = {}


class _Base(Struct):
    """An observation with its large collections apart. Nodes and jobs are known by their names and ids."""

    rest: Observation
    nodes: Table
    jobs: Table
    exit_keys: list[str]
    exits: Table
    log_keys: list[str]
    logs: Column


@cache
def _step_type() -> Any:
    """The fields of an observation that have changed, and of its collections only the records that have."""
    changed = [(each.name, each.type | UnsetType, UNSET) for each in fields(Observation) if each.name != "moving"]
    return msgspec.defstruct("Step", [*changed, ("removed", dict[Collection, list[str]], {})])


def _squeeze(value: object) -> bytes:
    return zstandard.compress(_encode(value), 1)


def _inflate(data: bytes, kind: type[T]) -> T:
    if not 0 <= zstandard.frame_content_size(data) <= _MAX_UNPACKED_BYTES:
        raise ValueError("it unpacks to more than 2 GiB, or does not state its size")
    return msgspec.msgpack.decode(zstandard.decompress(data), type=kind)


def _write_base(observation: Observation) -> bytes:
    exits, logs = observation.earlier_exits, observation.reason_logs
    return _squeeze(
        _Base(
            replace(observation, nodes={}, jobs={}, earlier_exits={}, reason_logs={}, moving=Moving()),
            write_table(list(observation.nodes.values()), Node),
            write_table(list(observation.jobs.values()), Job),
            list(exits),
            write_table(list(exits.values()), Job),
            list(logs),
            write_column(list(logs.values())),
        )
    )


def _read_base(data: bytes) -> Observation:
    base = _inflate(data, _Base)
    return replace(
        base.rest,
        nodes={node.name: node for node in read_table(base.nodes, Node)},
        jobs={job.id: job for job in read_table(base.jobs, Job)},
        earlier_exits=dict(zip(base.exit_keys, read_table(base.exits, Job), strict=True)),
        reason_logs=dict(zip(base.log_keys, read_column(base.logs, tuple[ReasonEntry, ...]), strict=True)),
    )


def _write_step(before: Observation, now: Observation) -> tuple[bytes, int]:
    """With the number of records in it."""
    step = {
        name: new
        for name in _OTHER_FIELDS
        if (new := getattr(now, name)) is not (old := getattr(before, name)) and new != old
    }
    records, step["removed"] = 0, {}
    for name in COLLECTIONS:
        step[name], step["removed"][name] = changed, removed = compare(getattr(before, name), getattr(now, name))
        records += len(changed) + len(removed)
    return _squeeze(step), records


def _after_steps(before: Observation, steps: list[bytes]) -> Observation:
    whole: dict[str, Any] = {}
    changed: dict[Collection, dict[str, Any]] = {name: {} for name in COLLECTIONS}
    removed: dict[Collection, list[str]] = {name: [] for name in COLLECTIONS}
    for data in steps:
        step = {name: value for name, value in asdict(_inflate(data, _step_type())).items() if value is not UNSET}
        gone = step.pop("removed")
        for name in COLLECTIONS:
            for key in gone.get(name, ()):
                removed[name].append(key)
                changed[name].pop(key, None)
            changed[name] |= step.pop(name, {})
        whole |= step
    for name in ("jobs", "earlier_exits"):
        changed[name] = {key: _sharing(job) for key, job in changed[name].items()}
    whole |= {name: revised(getattr(before, name), changed[name], removed[name]) for name in COLLECTIONS}
    return replace(before, **whole)


def _sharing(job: Job) -> Job:
    """Jobs ask for the same few things. With copies of their own, they would take three times the memory."""
    request = _first_of(job.request)
    return replace(
        job,
        **{name: intern(getattr(job, name)) for name in ("queue", "user", "account", "qos")},
        request=request,
        needs=_first_of(job.needs),
        reason=job.reason and _first_of(job.reason),
        placement={intern(node): request if share == request else share for node, share in job.placement.items()},
    )


def _first_of(value: T) -> T:
    seen: list[T] = _seen(_encode(value), type(value).__name__)
    if not seen:
        seen.append(value)
    return seen[0]


@lru_cache(maxsize=8192)
def _seen(encoded: bytes, kind: str) -> list[Any]:
    return []


class Packer:
    """For one cluster. It is cheap if it is given each of its observations, in order."""

    def __init__(self) -> None:
        self._packed = _Packed(version=_VERSION, series=os.urandom(12))
        self._last: Observation | None = None
        self._records_in_steps = 0

    def pack(self, observation: Observation) -> bytes:
        if observation.error:
            return _encode(_Packed(version=_VERSION, base=_write_base(observation)))
        packed, last = self._packed, self._last
        most = _REBASE_SHARE * sum(len(getattr(observation, name)) for name in COLLECTIONS)
        step, records = _write_step(last, observation) if last else (b"", 0)
        if last is None or records > most:
            self._rebase(observation, packed.number + len(packed.steps) + 1)
        else:
            if self._records_in_steps + records > most or sum(map(len, packed.steps)) > len(packed.base):
                # On the last observation, so that a receiver that has that one need not read the base.
                self._rebase(last, packed.number + len(packed.steps))
            packed.steps.append(step)
            self._records_in_steps += records
        self._last = observation
        packed.moving = _squeeze(observation.moving)
        return _encode(packed)

    def _rebase(self, base: Observation, number: int) -> None:
        self._packed.base, self._packed.number, self._packed.steps = _write_base(base), number, []
        self._records_in_steps = 0


class _Kept(NamedTuple):
    observation: Observation
    number: int
    used_at: float


class Unpacker:
    """Unpacks observations, and keeps each cluster's last, so that its unchanged records stay the same objects."""

    def __init__(self) -> None:
        # By series.
        self._kept: dict[bytes, _Kept] = {}

    def unpack(self, data: bytes) -> Observation:
        try:
            packed = msgspec.msgpack.decode(data, type=_Packed)
            require_known(packed.version, _VERSION)
            return self._unpack(packed) if packed.version == _VERSION else _from_version_1(packed)
        except (ValueError, RecursionError, zstandard.ZstdError) as error:
            raise UnreadableError(f"not an observation: {error}") from None

    def _unpack(self, packed: _Packed) -> Observation:
        kept, number, now = self._kept.get(packed.series), packed.number + len(packed.steps), time.monotonic()
        if not (kept and packed.number <= kept.number <= number):
            kept = _Kept(_read_base(packed.base), packed.number, now)
            if not packed.series:
                return kept.observation
            self._kept = {
                series: other
                for series, other in self._kept.items()
                if other.observation.cluster != kept.observation.cluster and now - other.used_at < _KEEP_SECONDS
            }
        observation = _after_steps(kept.observation, packed.steps[kept.number - packed.number :])
        observation = replace(observation, moving=_inflate(packed.moving, Moving))
        self._kept[packed.series] = _Kept(observation, number, now)
        return observation


def _from_version_1(packed: _Packed) -> Observation:
    base = _inflate(packed.base, Observation)
    if not packed.changes:
        return base
    changes = _inflate(packed.changes, Observation)
    whole: dict[str, Any] = {
        name: revised(getattr(base, name), getattr(changes, name), packed.removed.get(name, ())) for name in COLLECTIONS
    }
    return replace(changes, **whole)


def pack_observation(observation: Observation) -> bytes:
    return Packer().pack(observation)


def unpack(data: bytes) -> Observation:
    return Unpacker().unpack(data)


def unpack_observation(data: bytes) -> Observation:
    """For other programs: each record has all its fields, also those that move."""
    return unpack(data).merged()

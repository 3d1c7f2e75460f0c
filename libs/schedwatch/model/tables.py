"""Many records as columns, each with its distinct values once.

That is a third the size of rows, and quicker to read. Records that shared a value share it again when they are read.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count, islice, repeat
from operator import itemgetter
from typing import Any, TypeVar

import msgspec
from msgspec import NODEFAULT, Raw, Struct
from msgspec.structs import FieldInfo, astuple, fields

T = TypeVar("T")
RecordT = TypeVar("RecordT", bound=Struct)


class Column(Struct, array_like=True):
    """`places` has each row's place among the values. It is empty if they are in the rows' own order."""

    values: Raw
    places: list[int] = []


# By a field's name.
Table = dict[str, Column]
Columns = dict[str, Sequence[Any]]


def write_column(values: Sequence[Any]) -> Column:
    try:
        keys, distinct = values, list(dict.fromkeys(values))
        places = dict(zip(distinct, count()))
    except TypeError:
        # These hold dicts, which readers share between records.
        by_identity = dict(zip(keys := list(map(id, values)), values, strict=True))
        distinct, places = list(by_identity.values()), dict(zip(by_identity, count()))
    encoded = Raw(msgspec.msgpack.encode(distinct))
    return Column(encoded, list(map(places.__getitem__, keys)) if len(distinct) < len(values) else [])


def read_column(column: Column, kind: Any) -> Sequence[Any]:
    values: list[Any] = _decoder(kind).decode(column.values)
    try:
        return itemgetter(*column.places)(values) if column.places[1:] else values
    except IndexError:
        raise ValueError("a column lacks one of its values") from None


def columns_of(records: Iterable[RecordT], kind: type[RecordT]) -> Columns:
    """Without those that have their default in every row."""
    columns: dict[str, list[Any]] = {}
    rows, done = map(astuple, records), 0
    # A few at a time, while they are in the processor's cache.
    while some := list(islice(rows, 500)):
        for (field, default), values in zip(_fields(kind), zip(*some, strict=True), strict=True):
            if field.name in columns:
                columns[field.name] += values
            elif values.count(default) < len(values):
                columns[field.name] = [default] * done + list(values)
        done += len(some)
    return dict(columns)


def records_of(columns: Columns, kind: type[RecordT]) -> list[RecordT]:
    if not columns:
        return []
    if lacking := [
        field.name for field, default in _fields(kind) if default is NODEFAULT and field.name not in columns
    ]:
        raise ValueError(f"it has no column `{lacking[0]}`")
    if len(set(map(len, columns.values()))) > 1:
        raise ValueError("its columns differ in length")
    return list(map(kind, *(columns.get(field.name, repeat(default)) for field, default in _fields(kind))))


def write_table(columns: Columns) -> Table:
    return {name: write_column(values) for name, values in columns.items()}


def read_table(table: Table, kind: type[Struct], **types: Any) -> Columns:
    """`types` are those of the columns that were written in another form than their fields have."""
    known = {field.name: field.type for field, _ in _fields(kind)} | types
    return {name: read_column(column, known[name]) for name, column in table.items() if name in known}


@cache
def _fields(kind: Any) -> list[tuple[FieldInfo, Any]]:
    return [
        (each, each.default if each.default_factory is NODEFAULT else each.default_factory()) for each in fields(kind)
    ]


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(list[kind])

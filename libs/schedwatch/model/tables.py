"""Many records as columns, each with its distinct values once.

That is a third the size of rows, and quicker to read. Records that shared a value share it again when they are read.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count, repeat
from operator import itemgetter, ne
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


class Table(Struct, array_like=True):
    """By a field's name. One that has its default in every row is left out."""

    rows: int
    columns: dict[str, Column]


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


def write_table(records: Sequence[RecordT], kind: type[RecordT]) -> Table:
    columns = {}
    for (field, default), values in zip(_fields(kind), zip(*map(astuple, records), strict=True), strict=False):
        if any(map(ne, values, repeat(default))):
            columns[field.name] = write_column(values)
    return Table(len(records), columns)


def read_table(table: Table, kind: type[RecordT]) -> list[RecordT]:
    columns: list[Iterable[Any]] = []
    for field, default in _fields(kind) if table.rows else ():
        column = table.columns.get(field.name)
        values = read_column(column, field.type) if column else ()
        if len(values) != table.rows and (column or default is NODEFAULT):
            raise ValueError(f"it has {len(values)} values of `{field.name}` for {table.rows} records")
        columns.append(values or repeat(default))
    return list(map(kind, *columns)) if columns else []


@cache
def _fields(kind: Any) -> list[tuple[FieldInfo, Any]]:
    return [
        (each, each.default if each.default_factory is NODEFAULT else each.default_factory()) for each in fields(kind)
    ]


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(list[kind])

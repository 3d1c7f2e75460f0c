"""The parts that a report is made of, and their plain text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from schedwatch.model.words import printable

# A spreadsheet looks past spaces and an opening quote, and takes full-width signs too.
_FORMULA = re.compile(r"""[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20]""")
_FIGURE = re.compile(r"[+-](\d[\d,]*(\.\d+)?%?)?")


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Facts:
    """Labels and values. A fact with no value is left out."""

    rows: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    if_empty: str = ""


Block = Heading | Facts | Table | str


@dataclass(frozen=True)
class Report:
    data: dict[str, Any]
    blocks: list[Block]


def no_formula(cell: str) -> str:
    """For piped text, which may be opened in a spreadsheet. A leading ' makes it text there."""
    return f"'{cell}" if _FORMULA.match(cell) and not _FIGURE.fullmatch(cell) else cell


def render(blocks: Sequence[Block], *, aligned: bool) -> Iterator[str]:
    previous: Block | None = None
    for block in blocks:
        if lines := _lines(block, aligned):
            if previous is not None and not isinstance(previous, Heading):
                yield ""
            yield from lines
            previous = block


def _lines(block: Block, aligned: bool) -> list[str]:
    if isinstance(block, Facts):
        return _grid([(f"{label}:", value) for label, value in block.rows if value], aligned)
    if isinstance(block, Table):
        if block.rows:
            return _grid([[column.upper() for column in block.columns], *block.rows], aligned)
        block = block.if_empty
    text = block.text if isinstance(block, Heading) else block
    return _grid([[text]], aligned) if text else []


def _grid(rows: Sequence[Sequence[str]], aligned: bool) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    if not aligned:
        return ["\t".join(map(no_formula, row)) for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]

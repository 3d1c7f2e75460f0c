"""Prints reports: aligned on a terminal, tab-separated in a pipe, or as JSON."""

import sys
from collections.abc import Iterable, Sequence

import msgspec

from schedwatch.model.scrubbing import scrub
from schedwatch.model.words import printable
from schedwatch.report import Block, render


def print_json(data: object) -> None:
    print(msgspec.json.encode(data).decode())


def warn(message: str) -> None:
    print(f"schedwatch: {printable(scrub(message))}", file=sys.stderr)


def print_blocks(blocks: Sequence[Block]) -> None:
    print_lines(render(blocks, aligned=sys.stdout.isatty()))


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def print_report(data: object, blocks: Sequence[Block], *, json: bool) -> None:
    if json:
        print_json(data)
    else:
        print_blocks(blocks)

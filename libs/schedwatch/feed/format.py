"""One line of a feed."""

import codecs
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from schedwatch.feed.exact import EXACT_VERSION, ExactLine, read_exact, require_sound
from schedwatch.model.codec import VERSION, UnreadableError, require_known
from schedwatch.model.packed_parts import Collection
from schedwatch.model.reasons import Reason
from schedwatch.model.records import Instant
from schedwatch.model.times import bounded
from schedwatch.model.words import clip

Patch = dict[str, Any]

_BLANK = re.compile(rb"[ \t\r\xef\xbb\xbf]*(?:(?:#|//|```)[^\r]*\r?)?")
_ONE_ON_EACH = "write one object on each line"
_Value = list[Raw] | str | int | float | bool | None
# The items of a line's lists stay as text, so that a record which has not changed need not be read again.
_decode_line = msgspec.json.Decoder(dict[str, _Value | Patch] | _Value).decode


# One line of a feed. A docstring here would change the published schema.
class Line(Struct, kw_only=True, omit_defaults=True):
    at: Instant
    version: int = 0
    cluster: str = ""
    full: bool = False
    error: str | None = None
    # Records are read one by one, later, so that a bad one costs only itself. Until then each is a Raw.
    nodes: list[Any] = []
    queues: list[Any] = []
    jobs: list[Any] = []
    removed: dict[Collection, Sequence[str | int]] = {}
    # These three are replaced whole.
    reservations: list[Any] | None = None
    diagnostics: Patch | None = None
    health: Patch | None = None
    # A recording's changes to the observation's other fields. Its records are taken as they are.
    recorded: Patch | None = None

    @property
    def changes_records(self) -> bool:
        return any((self.full, self.nodes, self.queues, self.jobs, self.removed, self.reservations is not None))


class ParsedLine(NamedTuple):
    """A line of a feed, with what was noticed while it was parsed."""

    line: Line
    text: bytes
    # What in it was not taken as it stood.
    notes: list[str]
    # A recording's line in format 2. `line` then has only its time, cluster and kind.
    exact: ExactLine | None = None

    @property
    def digest(self) -> int:
        """The same for a line that is sent again."""
        return hash(self.text)


_LINE_KEYS = frozenset(Line.__struct_fields__)


def is_blank(text: bytes) -> bool:
    """Or a comment, or the fence around a pasted example."""
    return _BLANK.fullmatch(text) is not None


def is_cut_short(text: bytes) -> bool:
    try:
        msgspec.json.decode(re.sub(r"NaN|-?Infinity", "0", text.decode("utf-8-sig", "replace")))
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error)
    return False


def parse_line(text: bytes) -> ParsedLine:
    notes: list[str] = []
    found = _decode(text.removeprefix(codecs.BOM_UTF8), notes)
    if not isinstance(found, dict):
        raise UnreadableError(f"it is not a JSON object; {_ONE_ON_EACH}, with no array around them")
    if isinstance(version := found.get("version"), int):
        require_known(version, EXACT_VERSION if "recorded" in found else VERSION)
        if version == EXACT_VERSION:
            return _parse_exact(text.removeprefix(codecs.BOM_UTF8).strip())
    if found.keys() - _LINE_KEYS:
        found = known_fields(found, _LINE_KEYS, "line", notes)
    try:
        line = msgspec.convert({key: value for key, value in found.items() if value is not None}, Line, strict=False)
    except msgspec.ValidationError as error:
        hint = '; write times like "2026-09-11T06:41:17Z"' if str(error).endswith("`$.at`") else ""
        raise UnreadableError(f"{error}{hint}") from None
    if (at := bounded(line.at)) is None:
        raise UnreadableError(f"`at` is in the year {line.at.year}")
    line.at = at
    return ParsedLine(line, text.strip(), notes)


def _parse_exact(text: bytes) -> ParsedLine:
    require_sound(exact := read_exact(text))
    recorded = {"clock_steps": exact.recorded.get("clock_steps", 0), "scheduler": exact.recorded.get("scheduler", "")}
    line = Line(at=exact.at, cluster=exact.cluster, full=exact.full, error=exact.error, recorded=recorded)
    return ParsedLine(line, text, [], exact)


def _decode(given: bytes, notes: list[str]) -> object:
    try:
        # Decoding copies the line, and only what is not ASCII can hold a byte that must be replaced.
        return _decode_line(given if given.isascii() else given.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        problem = f"it is not one whole JSON object in UTF-8 ({error})"
    # Python's json writes what is not JSON: NaN, Infinity, and half a surrogate pair for a byte that is not text.
    text = given.decode(errors="replace")
    constants: set[str] = set()
    try:
        lenient = json.dumps(json.loads(text, parse_constant=constants.add), ensure_ascii=False)
        found = _decode_line(lenient.encode(errors="replace"))
    except (ValueError, RecursionError):
        if "}\r{" in text:
            problem = "its lines end in a carriage return alone; save it with LF or CRLF line ends"
        elif text.strip() in ("{", "}", "[", "]"):
            problem += f"; {_ONE_ON_EACH}, as `jq -c` does"
        raise UnreadableError(problem) from None
    notes.extend(f"{constant} is read as null" for constant in sorted(constants))
    return found


def known_fields(given: Patch, fields: frozenset[str], what: str, notes: list[str]) -> Patch:
    """A field's name may be in any case, and `status` is `state`. Each other field is left out, with a note."""
    known = {name: value for name, value in given.items() if name in fields}
    for name in sorted(given.keys() - fields):
        meant = name.strip().lower().replace("status", "state")
        if meant in fields and meant not in known:
            known[meant] = given[name]
        else:
            notes.append(f"a {what} has no field {clip(name)}; it is ignored")
    return known


def decode_record(raw: Raw) -> object:
    try:
        return msgspec.json.decode(raw)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def digest_of(raw: Raw) -> int:
    """Stands for a record's text, which would be most of the memory if it were kept."""
    return hash(bytes(raw))


def write_reason(reason: Reason | None) -> Patch | None:
    if reason is None:
        return None
    others: Patch = msgspec.to_builtins(reason)
    return {"main_reason_name": others.pop("code"), "raw": reason.raw} | others

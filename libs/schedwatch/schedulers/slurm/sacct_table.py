"""Finds the header and the rows in what sacct has printed, or a spreadsheet has saved of it."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, chain, islice, pairwise
from typing import TextIO

from schedwatch.model.errors import SchedwatchError
from schedwatch.model.words import plural

EXPORT = "sacct -a -X -D -P -S START -o JobID,User,Partition,State,Submit,Eligible,Start,End,ExitCode,ReqTRES,NodeList"

Row = dict[str, str]

_REQUIRED = {"jobid": "JobID", "state": "State", "end": "End"}
_ALIASES = {"jobidraw": "jobid", "alloctres": "reqtres", "ncpus": "reqcpus", "alloccpus": "reqcpus"}
_MAX_LINE_CHARACTERS = 2**20
_MAX_LINES_ABOVE_THE_HEADER = 20
_MAX_LINES_IN_A_ROW = 200
_MAX_SEPARATORS_IN_TEXT = 1000
# Empty rows, rules, and the fence around a block that was pasted from a chat.
_DECORATION = re.compile(r"[\s|;,:=+-]*|```\w*\s*")
_RULE = re.compile(r"-+( -+)* *")

# sacct escapes nothing, so these can hold the separator, or a line break.
_FREE_TEXT = {"jobname", "submitline", "workdir", "comment", "admincomment", "systemcomment", "constraints"}
_FREE_TEXT |= {"extra", "container", "stdin", "stdout", "stderr", "wckey"}
_COMMA_LISTS = {"partition", "nodelist", "reqtres", "alloctres", "flags"}
_NAMES = ("user", "account", "partition", "qos", "cluster")
_TIMES = ("submit", "eligible", "start", "end")
# How the cells of a column begin. This shows which cell a surplus separator belongs to.
_SHAPES = {
    "jobid": re.compile(r"\d"),
    "state": re.compile(r"[A-Z_]{6,}( by \d+)?$"),
    "exitcode": re.compile(r"\d+:\d+$"),
    "nodelist": re.compile(r"[a-z][\w.,\[\]-]*$|None assigned$", re.IGNORECASE),
    "reqtres": re.compile(r"\w+=|$"),
    "workdir": re.compile(r"/|$"),
    "submitline": re.compile(r"\S*(sbatch|srun|salloc)\b|$"),
    **dict.fromkeys(("nnodes", "reqcpus", "uid", "gid"), re.compile(r"[\d.]+K?$")),
    **dict.fromkeys(_NAMES, re.compile(r"\w[\w.,@-]*$")),
    **dict.fromkeys(_TIMES, re.compile(r"\d{4}|Unknown$|None$")),
}


def _key(column: str) -> str:
    return re.sub(r"%.*|[\s_]", "", column).lower()


def _separator_of(line: str) -> str:
    """Empty for columns that are aligned with spaces. sacct has --delimiter, and spreadsheets have their own."""
    if pipe := re.search(r"\|[#@~^!]*", line):
        return pipe[0]
    return commonest if (commonest := max("\t;,", key=line.count)) in line else ""


class Table:
    """The rows of a sacct export, by column."""

    def __init__(self, text: TextIO, columns: list[str]) -> None:
        lines = _numbered(text)
        head = list(islice(lines, _MAX_LINES_ABOVE_THE_HEADER + 2))
        if not head:
            raise SchedwatchError(f"it is empty; export it with: {EXPORT}")
        self._header: list[str] = []
        self._spans: list[tuple[int, int]] = []
        place = self._find_header([line for _, line in head])
        if place is None:
            _require_columns([line for _, line in head], columns)
            self._separator = Counter(_separator_of(line) for _, line in head).most_common(1)[0][0]
        else:
            header, head = head[place][1], head[place + 1 :]
            self._separator = _separator_of(header)
            if self.aligned and head and _RULE.fullmatch(head[0][1]):
                self._spans = [dashes.span() for dashes in re.finditer("-+", head[0][1])]
            self._header = self._split(header)
        self._lines = chain(head, lines)
        self.columns = _column_keys(self._header or columns)
        free = _FREE_TEXT | (_COMMA_LISTS if self._separator == "," else set())
        self._free = [place for place, column in enumerate(self.columns) if self._separator and column in free]

    def _find_header(self, lines: list[str]) -> int | None:
        """A title, a warning or the command itself may stand above it, and may name JobID too."""
        required_in = {}
        for place, line in enumerate(lines):
            self._separator = _separator_of(line)
            keys = {_ALIASES.get(key, key) for key in map(_key, self._split(line))}
            if "jobid" in keys and "sacct " not in line:
                required_in[place] = len(keys & _REQUIRED.keys())
        return max(required_in, key=required_in.__getitem__, default=None)

    @property
    def aligned(self) -> bool:
        return not self._separator

    def _is_quoted(self, text: str) -> bool:
        # sacct never quotes, so a quote is part of a name unless a spreadsheet has been at the file.
        return self._separator in ("\t", ";", ",") or (self._separator == "|" and text.startswith('"'))

    def _split(self, text: str) -> list[str]:
        if self.aligned:
            return self._split_aligned(text)
        if '"' not in text or not self._is_quoted(text):
            return text.split(self._separator)
        try:
            return next(csv.reader([text], delimiter=self._separator, skipinitialspace=True))
        except csv.Error:
            return [text]

    def _split_aligned(self, text: str) -> list[str]:
        # sacct pads by bytes. One that could not be decoded is still one byte wide.
        padded = text.replace("\ufffd", "?").encode()
        if self._spans and not any(padded[end : end + 1].strip() for _, end in self._spans):
            return [padded[start:end].decode(errors="ignore") for start, end in self._spans]
        return re.findall(r"None assigned|\S+(?: by \d+)?", text)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each with the number of its first line."""
        first, held = 0, ""
        cells: list[str] = []
        for number, line in self._lines:
            if _DECORATION.fullmatch(line):
                continue
            following = self._split(line)
            if held and number - first < _MAX_LINES_IN_A_ROW and self._continues(held, cells, following):
                held += "\n" + line
                cells = self._split(held)
                continue
            if held:
                yield first, cells
            # Exports that were joined with cat repeat their header.
            first, held, cells = number, "" if following == self._header else line, following
        if held:
            yield first, cells

    def _continues(self, held: str, cells: list[str], following: list[str]) -> bool:
        """Whether a line is the rest of a cell that holds a line break."""
        if len(following) >= len(self.columns) or len(held) > _MAX_LINE_CHARACTERS:
            return False
        if self._is_quoted(held) and '"' in held and self._split(held + "\n")[-1].endswith("\n"):
            return True
        if len(cells) < len(self.columns):
            return any(place < len(cells) for place in self._free)
        job_id = following[self.columns.index("jobid") :][:1]
        if not self._free or (job_id and job_id[0][:1].isdigit()) or len(cells) > _MAX_SEPARATORS_IN_TEXT:
            return False
        # Separators in the text can make half a row as long as a whole one.
        joined = self._split(held + "\n" + self._separator.join(following))
        return self.columns[-1] in ("submitline", "comment") or self._fit(joined)[0] < self._fit(cells)[0]

    def named(self, cells: list[str]) -> Row:
        """Raises ValueError if the cells do not fit the columns."""
        if len(cells) > len(self.columns):
            cells = self._rejoined(cells)
        if len(cells) != len(self.columns):
            unclear = "; aligned columns that are empty or shifted cannot be told apart, so export with -P"
            advice = unclear if self.aligned else ""
            raise ValueError(f"it has {plural(len(cells), 'field')}, and there are {len(self.columns)} columns{advice}")
        return {
            column: unicodedata.normalize("NFC", cell.strip().strip("\0"))
            for column, cell in zip(self.columns, cells, strict=True)
        }

    def _rejoined(self, cells: list[str]) -> list[str]:
        """Gives surplus separators back to the cells that held them, and drops those that only end the line."""
        count = len(self.columns)
        if not self._free or len(cells) - count > _MAX_SEPARATORS_IN_TEXT:
            return cells if "".join(cells[count:]).strip() else cells[:count]
        early, late = (
            [self._separator.join(cells[start:end]) for start, end in pairwise(self._fit(cells, lean)[1])]
            for lean in (1, -1)
        )
        for column, one, other in zip(self.columns, early, late, strict=True):
            if column in _SHAPES and column not in _FREE_TEXT and one.strip(" ,") != other.strip(" ,"):
                texts = ", ".join((self._header or self.columns)[place].strip() for place in self._free)
                raise ValueError(
                    f"a {self._separator} inside one of {texts} leaves unclear which field is which; "
                    "export without those columns, or with --delimiter='|#'"
                )
        return early

    def _fit(self, cells: list[str], lean: int = 1) -> tuple[int, list[int]]:
        """The fewest cells that can look wrong, and where each column then starts, and the last one ends.

        Of readings that are equally good, `lean` takes the one with the earliest starts (1) or the latest (-1).
        """
        count = len(self.columns)
        # By how many surplus cells are used up so far: the cells that look wrong, and the starts.
        best: list[tuple[int, tuple[int, ...]]] = [(0, ())]
        for place, column in enumerate(self.columns):
            shape = _SHAPES.get(column)
            best = [
                (wrong + bool(shape and not shape.match(cells[start].strip())), (*starts, lean * start))
                for start, (wrong, starts) in enumerate(best, place)
            ]
            if place in self._free:
                best = list(accumulate(best, min))
                best += best[-1:] * (len(cells) - count + 1 - len(best))
        last_filled = max((place for place, cell in enumerate(cells) if cell.strip()), default=0)
        wrong, starts = min(
            (wrong, (*starts, lean * end)) for end, (wrong, starts) in enumerate(best, count) if end > last_filled
        )
        return wrong, list(map(abs, starts))


def _numbered(text: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE_CHARACTERS), ""), 1):
        if len(line) == _MAX_LINE_CHARACTERS:
            raise SchedwatchError(f"line {number} is longer than 1 MiB, which is the limit")
        if line.strip():
            # Files that were joined with cat keep each one's byte-order mark.
            yield number, line.rstrip("\n").removeprefix("\ufeff")


def _require_columns(head: list[str], columns: list[str]) -> None:
    """For a file in which no header was found."""
    if any("\0" in line for line in head[:2]):
        raise SchedwatchError("it is not UTF-8 text; unpack it, or save it as CSV in UTF-8")
    if head[0].lstrip().startswith("{"):
        raise SchedwatchError(f"it is JSON; export with: {EXPORT}")
    if columns:
        return
    if any(re.search(r"\bjobid\b", line, re.IGNORECASE) for line in head):
        raise SchedwatchError(f"its columns are not separated by |, tabs, commas or semicolons; export with: {EXPORT}")
    raise SchedwatchError(f"it has no header with JobID; give --columns, or export with: {EXPORT}")


def _column_keys(names: list[str]) -> list[str]:
    keys = list(map(_key, names))
    # `sacct --parsable` ends each line with a separator.
    while keys and not keys[-1]:
        keys.pop()
    for alias, key in _ALIASES.items():
        if alias in keys and key not in keys:
            keys[keys.index(alias)] = key
    if missing := [name for key, name in _REQUIRED.items() if key not in keys]:
        raise SchedwatchError(f"there is no column {', '.join(missing)}; export with: {EXPORT}")
    return keys

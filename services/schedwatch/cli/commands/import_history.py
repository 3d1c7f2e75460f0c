import signal
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import UTC, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import warn
from schedwatch.cli.recordings import ProblemPrinter
from schedwatch.config.tables import nearest
from schedwatch.model.errors import ConfigError, SchedwatchError
from schedwatch.replay.output import FeedOutput, in_open_pieces
from schedwatch.schedulers.table import IMPORTERS


def import_history(*, format: str, file: Path, output: Path | None, columns: str | None, timezone: str) -> int:
    if format not in IMPORTERS:
        raise ConfigError(f"there is no format {format}; {nearest(format, IMPORTERS)}")
    try:
        zone = UTC if timezone == "UTC" else ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(f"there is no time zone {timezone}; write one like Europe/Berlin") from None
    # As an exception, so that the unfinished file is removed. Under nohup, a hang-up stays ignored.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    problems = ProblemPrinter()
    with FeedOutput(output, all_or_nothing=True) if output else nullcontext() as feed:
        lines, notes = _read(format, file, columns, zone, problems)
        if feed:
            for piece in in_open_pieces(lines):
                feed.write(piece, flush=False)
        else:
            with open(sys.stdout.fileno(), "wb", closefd=False) as piped:
                piped.writelines(in_open_pieces(lines))
    for note in notes:
        warn(note)
    return CANNOT_SEE if problems.count else 0


def _read(
    format: str, path: Path, columns: str | None, zone: tzinfo, problems: ProblemPrinter
) -> tuple[Iterator[bytes], list[str]]:
    names = columns.replace("|", ",").split(",") if columns else []
    try:
        with Path("/dev/stdin" if str(path) == "-" else path).open(encoding="utf-8-sig", errors="replace") as text:
            return IMPORTERS[format](text, names, zone, lambda problem: problems(f"{path}, {problem}"))
    except OSError as error:
        raise SchedwatchError(f"cannot read {path}: {error.strerror}") from None
    except SchedwatchError as error:
        raise SchedwatchError(f"{path}: {error}") from None

import signal
import sys
from argparse import Namespace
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
from schedwatch.schedulers import IMPORTERS


def import_history(arguments: Namespace) -> int:
    if arguments.format not in IMPORTERS:
        raise ConfigError(f"there is no format {arguments.format}; {nearest(arguments.format, IMPORTERS)}")
    try:
        zone = UTC if arguments.timezone == "UTC" else ZoneInfo(arguments.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(f"there is no time zone {arguments.timezone}; write one like Europe/Berlin") from None
    # As an exception, so that the unfinished file is removed. Under nohup, a hang-up stays ignored.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    complaints = ProblemPrinter()
    with FeedOutput(arguments.output, all_or_nothing=True) if arguments.output else nullcontext() as output:
        lines, notes = _read(arguments, zone, complaints)
        if output:
            for piece in in_open_pieces(lines):
                output.write(piece, flush=False)
        else:
            with open(sys.stdout.fileno(), "wb", closefd=False) as piped:
                piped.writelines(in_open_pieces(lines))
    for note in notes:
        warn(note)
    return CANNOT_SEE if complaints.count else 0


def _read(arguments: Namespace, zone: tzinfo, complaints: ProblemPrinter) -> tuple[Iterator[bytes], list[str]]:
    path, columns = arguments.file, arguments.columns.replace("|", ",").split(",") if arguments.columns else []
    try:
        with Path("/dev/stdin" if str(path) == "-" else path).open(encoding="utf-8-sig", errors="replace") as text:
            return IMPORTERS[arguments.format](text, columns, zone, lambda problem: complaints(f"{path}, {problem}"))
    except OSError as error:
        raise SchedwatchError(f"cannot read {path}: {error.strerror}") from None
    except SchedwatchError as error:
        raise SchedwatchError(f"{path}: {error}") from None

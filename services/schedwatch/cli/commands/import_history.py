import sys
from argparse import Namespace
from datetime import UTC
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from schedwatch.cli.main import CANNOT_SEE
from schedwatch.cli.output import warn
from schedwatch.cli.recordings import Complaints
from schedwatch.cli.tables import nearest
from schedwatch.ingest.schedulers import IMPORTERS
from schedwatch.model.errors import ConfigError, SchedwatchError
from schedwatch.replay.output import FeedOutput


def import_history(arguments: Namespace) -> int:
    if arguments.format not in IMPORTERS:
        raise ConfigError(f"there is no format {arguments.format}; {nearest(arguments.format, IMPORTERS)}")
    try:
        zone = UTC if arguments.timezone == "UTC" else ZoneInfo(arguments.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(f"there is no time zone {arguments.timezone}; write one like Europe/Berlin") from None
    columns = arguments.columns.replace("|", ",").split(",") if arguments.columns else []
    path, complaints = arguments.file, Complaints()
    try:
        with Path("/dev/stdin" if str(path) == "-" else path).open(encoding="utf-8-sig", errors="replace") as text:
            lines, notes = IMPORTERS[arguments.format](
                text, columns, zone, lambda problem: complaints(f"{path}, {problem}")
            )
    except OSError as error:
        raise SchedwatchError(f"cannot read {path}: {error.strerror}") from None
    except SchedwatchError as error:
        raise SchedwatchError(f"{path}: {error}") from None
    if arguments.output:
        with FeedOutput(arguments.output) as output:
            for line in lines:
                output.write(line, flush=False)
    else:
        sys.stdout.buffer.writelines(lines)
    for note in notes:
        warn(note)
    return CANNOT_SEE if complaints.count else 0

import sqlite3
from pathlib import Path

from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.debugger import Debugger
from schedwatch.cli.recordings import open_sessions
from schedwatch.config.loading import load_config
from schedwatch.model.errors import SchedwatchError
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.timeline import Timeline


def debug(*, config: Path | None, file: Path, cluster: str | None) -> int:
    loaded = load_config(config)
    feed, sessions = open_sessions(file, cluster, loaded)
    try:
        debugger = Debugger(Timeline(sessions, Pipeline(loaded.rules_of)))
        debugger.interact()
    except sqlite3.OperationalError as error:
        raise SchedwatchError(f"cannot write a temporary file ({error}); set TMPDIR to a folder with room") from None
    return CANNOT_SEE if feed.damaged or debugger.failed else 0

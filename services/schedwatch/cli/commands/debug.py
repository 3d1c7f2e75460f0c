import sqlite3
from argparse import Namespace

from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.debugger import Debugger
from schedwatch.cli.recordings import open_sessions
from schedwatch.config.loading import load_config
from schedwatch.model.errors import SchedwatchError
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.timeline import Timeline


def debug(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    file, sessions = open_sessions(arguments, config)
    try:
        debugger = Debugger(Timeline(sessions, Pipeline(config.rules_of)))
        debugger.interact()
    except sqlite3.OperationalError as error:
        raise SchedwatchError(f"cannot write a temporary file ({error}); set TMPDIR to a folder with room") from None
    return CANNOT_SEE if file.damaged or debugger.failed else 0

"""The log. It goes to standard error: for people on a terminal, and as JSON lines anywhere else."""

import atexit
import io
import logging
import os
import sys
import traceback
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, Processor

from schedwatch.model.scrubbing import scrub
from schedwatch.telemetry.stderr import DirectStderr, QueuedStderr

# How long the last lines may keep a process from ending.
_EXIT_SECONDS = 2


def configure_logging(level: str, *, long_running: bool = False) -> None:
    """A short command waits for whoever reads its log. A long-running one has work that must go on."""
    descriptor = sys.stderr.fileno() if sys.stderr else os.open(os.devnull, os.O_WRONLY)
    stamp = structlog.processors.TimeStamper(fmt="iso")
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        # Plain tracebacks: richer ones print local variables, and those can hold secrets.
        structlog.processors.format_exc_info,
        _scrub_event,
        structlog.processors.add_log_level,
        stamp,
    ]
    render: Processor = (
        structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=structlog.dev.plain_traceback)
        if os.isatty(descriptor)
        else lambda _logger, _method, event: msgspec.json.encode(event, enc_hook=repr).decode()
    )

    def report_loss(lines: int) -> str:
        event = {"event": "log lines were dropped: standard error was stalled or full", "lines": lines}
        return str(render(None, "warning", stamp(None, "warning", event | {"level": "warning"})))

    stderr = (QueuedStderr if long_running else DirectStderr)(descriptor, report_loss)
    if isinstance(stderr, QueuedStderr):
        atexit.register(stderr.drain, _EXIT_SECONDS)
    # For every writer, so that messages and tracebacks keep their place among the log's lines.
    encoding = sys.stderr.encoding if sys.stderr else "utf-8"
    sys.stderr = io.TextIOWrapper(stderr, encoding, "backslashreplace", line_buffering=True)
    sys.excepthook = lambda _kind, error, _trace: sys.stderr.write(scrub("".join(traceback.format_exception(error))))
    structlog.configure(
        processors=[*shared, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries are heard from warnings up. Below that they print URLs, and those can hold secrets.
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _scrub_event(_logger: object, _method: str, event: EventDict) -> EventDict:
    # The keys with an underscore are structlog's own, and are not printed.
    return {key: value if key.startswith("_") else _scrubbed(value) for key, value in event.items()}


def _scrubbed(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, dict):
        return {key: _scrubbed(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_scrubbed(each) for each in value]
    # JSON cannot hold the surrogates that stand for undecodable bytes.
    return scrub(str(value)).encode(errors="backslashreplace").decode()

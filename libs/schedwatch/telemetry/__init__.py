"""Logs, and the health of a process."""

from schedwatch.telemetry.logs import configure_logging
from schedwatch.telemetry.loops import forever, retry

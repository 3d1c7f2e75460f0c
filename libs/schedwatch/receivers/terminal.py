"""Prints notices on standard output."""

import asyncio
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from datetime import UTC, tzinfo

import msgspec

from schedwatch.model.notice import Notice, since_in
from schedwatch.model.notice_size import within_limit
from schedwatch.model.words import moment, printable
from schedwatch.receivers.receiver import Channel, ChannelState, ReceiverSettings, RetryLaterError, Site

_COLOURS = {"CRITICAL": "1;31", "WARNING": "1;33", "INFO": "1;36", "RESOLVED": "1;32"}


class TerminalSettings(ReceiverSettings, frozen=True, kw_only=True):
    """A [[receiver]] of type terminal."""

    json: bool = False

    def open(self, site: Site, state: ChannelState) -> Channel:
        return Terminal(self)


def render_finding(label: str, headline: str, details: Sequence[str]) -> str:
    padded = label.ljust(8)
    if sys.stdout.isatty() and not os.getenv("NO_COLOR"):
        padded = f"\x1b[{_COLOURS[label]}m{padded}\x1b[0m"
    return "\n".join([f"{padded} {printable(headline)}", *(" " * 9 + printable(line) for line in details)])


def render_notice(notice: Notice, *, json: bool = False, zone: tzinfo | None = UTC) -> str:
    """A zone of None is this machine's."""
    if json:
        return msgspec.json.encode(within_limit(notice)).decode()
    heading = printable(f"{moment(notice.at, zone)}  {notice.scenario} {notice.kind}")
    details = [f"Since: {moment(at, zone)}" if (at := since_in(line)) else line for line in notice.details]
    if notice.explained_by:
        details.insert(0, f"Explained by: the {notice.explained_by_scenario} incident {notice.explained_by}")
    return f"{heading}\n{render_finding(notice.label, notice.headline, details)}\n"


class Terminal(Channel):
    """Writes in a thread, so that a reader that has stalled holds up nothing but this receiver."""

    def __init__(self, settings: TerminalSettings) -> None:
        self._json, self._seconds = settings.json, settings.timeout.total_seconds()
        self._writing: tuple[bytes, Future[str]] | None = None

    async def send(self, notices: Sequence[Notice]) -> None:
        lines = "".join(render_notice(notice, json=self._json, zone=None) + "\n" for notice in notices)
        text = lines.encode(sys.stdout.encoding, "backslashreplace")
        # A write that timed out is still under way, and must not be made twice.
        if self._writing is None or (self._writing[0] != text and self._writing[1].done()):
            self._writing = text, _write_in_thread(text)
        written, outcome = self._writing
        await asyncio.wait([asyncio.wrap_future(outcome)], timeout=self._seconds)
        if not outcome.done() or written != text:
            raise RetryLaterError(f"standard output has not been read for {self._seconds:g} s")
        self._writing = None
        if error := outcome.result():
            raise RetryLaterError(f"cannot write to standard output ({error})")


def _write_in_thread(text: bytes) -> "Future[str]":
    """Gives the error, if any. Not in an executor, whose threads would keep the process from ending."""
    outcome: Future[str] = Future()
    outcome.set_running_or_notify_cancel()

    def write() -> None:
        try:
            # Past Python's buffer, whose lock a stalled thread would hold at exit.
            rest = memoryview(text)
            while rest:
                rest = rest[os.write(sys.stdout.fileno(), rest) :]
        except OSError as error:
            outcome.set_result(error.strerror or "it is closed")
        else:
            outcome.set_result("")

    threading.Thread(target=write, daemon=True).start()
    return outcome

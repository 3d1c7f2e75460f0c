"""Prints notices on standard output."""

import os
import sys
from collections.abc import Sequence

import msgspec

from schedwatch.model.notice import Notice
from schedwatch.model.words import moment, printable
from schedwatch.notify.receiver import Channel, ReceiverSettings, RetryLaterError, Site
from schedwatch.store import Store

_COLOURS = {"CRITICAL": "1;31", "WARNING": "1;33", "INFO": "1;36", "RESOLVED": "1;32"}


class TerminalSettings(ReceiverSettings, frozen=True, kw_only=True):
    json: bool = False

    def open(self, site: Site, store: Store) -> Channel:
        return Terminal(self.json)


def render_finding(label: str, headline: str, details: Sequence[str]) -> str:
    padded = label.ljust(8)
    if sys.stdout.isatty() and not os.getenv("NO_COLOR"):
        padded = f"\x1b[{_COLOURS[label]}m{padded}\x1b[0m"
    return "\n".join([f"{padded} {printable(headline)}", *(" " * 9 + printable(line) for line in details)])


def render_notice(notice: Notice, *, json: bool = False) -> str:
    if json:
        return msgspec.json.encode(notice).decode()
    heading = printable(f"{moment(notice.at)}  {notice.scenario} {notice.kind}")
    return f"{heading}\n{render_finding(notice.label, notice.headline, notice.details)}\n"


class Terminal(Channel):
    def __init__(self, json: bool) -> None:
        self._json = json

    async def send(self, notices: Sequence[Notice]) -> None:
        try:
            for notice in notices:
                print(render_notice(notice, json=self._json), flush=True)
        except OSError as error:
            raise RetryLaterError(f"cannot write to standard output ({error.strerror})") from None

import sys

import msgspec

from schedwatch.cli.output import print_blocks, print_json, print_lines
from schedwatch.cli.recordings import Progress
from schedwatch.model import words
from schedwatch.model.notice import Notice
from schedwatch.receivers import render_notice
from schedwatch.replay import Backtest
from schedwatch.report import Table, no_formula


class BacktestPrinter:
    """Prints a backtest's notices and totals. In a comparison, a sign marks whose they are: `-` or `+`."""

    def __init__(self, names: dict[str, str], progress: Progress, *, full: bool, json: bool) -> None:
        self._names, self._progress, self._full, self._json = names, progress, full, json
        self._shown = False

    def notices(self, notices: list[Notice], sign: str = "") -> None:
        for notice in notices:
            self._shown = True
            self._progress.clear()
            if self._json:
                print_json(msgspec.structs.asdict(notice) | ({"only_in": self._names[sign]} if sign else {}))
            else:
                _print_marked(sign, render_notice(notice) if self._full else _one_line(notice))

    def totals(self, ours: Backtest, theirs: Backtest | None) -> None:
        print("" if self._shown else "No notice differs.\n" if theirs else "No notice would have been sent.\n")
        if theirs:
            _print_marked("-", words.printable(self._names["-"]))
            _print_totals(ours)
            print()
            _print_marked("+", words.printable(self._names["+"]))
        _print_totals(theirs or ours)


def _print_totals(totals: Backtest) -> None:
    kinds, scenarios = ("opened", "updated", "reminder", "resolved"), sorted({name for name, _ in totals.notices})
    rows = [[scenario, *(f"{totals.notices[scenario, kind]:,}" for kind in kinds)] for scenario in scenarios]
    summary = (
        f"{words.plural(totals.notices.total(), 'notice')} from {words.plural(totals.observations, 'look')} over "
        f"{words.duration(totals.duration)}; {words.plural(totals.still_open, 'incident')} still open at the end."
    )
    deliveries = [[name, f"{count:,}"] for name, count in totals.deliveries.items()]
    print_blocks([summary, Table(["scenario", *kinds], rows), Table(["receiver", "notices"], deliveries)])


def _one_line(notice: Notice) -> str:
    what = f"{notice.label:8} {notice.scenario:13} {notice.kind:8}"
    return words.printable(f"{words.moment(notice.at)}  {what} {notice.headline}")


def _print_marked(sign: str, text: str) -> None:
    """In a pipe the sign is a cell of its own, because a spreadsheet would run a line that begins with it."""
    lines, gap = text.split("\n"), " "
    if not sys.stdout.isatty():
        lines, gap = list(map(no_formula, lines)), "\t"
    print_lines([sign + gap + lines[0] if sign else lines[0], *lines[1:]])

import sys
from pathlib import Path

import msgspec

from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import print_blocks, print_json, print_lines, warn
from schedwatch.cli.recordings import Progress, open_sessions
from schedwatch.config.loading import Config, load_config
from schedwatch.model import words
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.notice import Notice
from schedwatch.model.typed_names import suggestion
from schedwatch.receivers.terminal import render_notice
from schedwatch.replay.backtest import Backtest, BacktestTotals, notices_only_in
from schedwatch.report.blocks import Table, no_formula


def backtest(
    *, config: Path | None, json: bool, file: Path, cluster: str | None, against: Path | None, full: bool
) -> int:
    loaded = load_config(config)
    ours, theirs = _backtest_of(loaded), _backtest_of(load_config(against)) if against else None
    names = {"-": str(config or "the current settings"), "+": str(against)}
    feed, lines = open_sessions(file, cluster, loaded)
    progress, shown = Progress(feed), False

    def show(notices: list[Notice], sign: str = "") -> None:
        nonlocal shown
        for notice in notices:
            shown = True
            progress.clear()
            if json:
                print_json(msgspec.structs.asdict(notice) | ({"only_in": names[sign]} if sign else {}))
            else:
                _print_marked(sign, render_notice(notice) if full else _one_line(notice))

    for line in lines:
        notices = ours.step(line.observation)
        if theirs:
            others = theirs.step(line.observation)
            show(notices_only_in(notices, others), "-")
            show(notices_only_in(others, notices), "+")
        else:
            show(notices)
        progress.tick()
    progress.clear()
    if not ours.totals.observations:
        raise SchedwatchError(f"{file} holds no line that can be judged")
    configured = [each.name for each in loaded.clusters]
    if configured and cluster and cluster not in configured:
        advice = suggestion(cluster, configured)
        warn(f"the configuration has no cluster {cluster}, so no cluster's own settings apply{advice}")
    if not json:
        print("" if shown else "No notice differs.\n" if theirs else "No notice would have been sent.\n")
        if theirs:
            _print_marked("-", words.printable(names["-"]))
            _print_totals(ours.totals)
            print()
            _print_marked("+", words.printable(names["+"]))
        _print_totals((theirs or ours).totals)
    return CANNOT_SEE if feed.damaged else 0


def _backtest_of(config: Config) -> Backtest:
    return Backtest(config.rules_of, config.receivers, config.for_receivers)


def _print_totals(totals: BacktestTotals) -> None:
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

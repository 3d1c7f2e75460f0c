import sys
from argparse import Namespace

import msgspec

from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import print_blocks, print_json, print_lines, warn
from schedwatch.cli.recordings import Progress, open_sessions
from schedwatch.config.loading import load_config
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.notice import Notice
from schedwatch.model.typed_names import suggestion
from schedwatch.model.words import printable
from schedwatch.receivers.terminal import render_notice
from schedwatch.replay.backtest import Backtest, only_in, timeline_entry
from schedwatch.report.blocks import no_formula


def _print_marked(sign: str, text: str) -> None:
    """In a pipe the sign is a cell of its own, because a spreadsheet would run a line that begins with it."""
    lines, gap = text.split("\n"), " "
    if not sys.stdout.isatty():
        lines, gap = list(map(no_formula, lines)), "\t"
    print_lines([sign + gap + lines[0] if sign else lines[0], *lines[1:]])


def backtest(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    ours, theirs = Backtest(config.rules_of, config.receivers, config.for_receivers), None
    if arguments.against:
        other = load_config(arguments.against)
        theirs = Backtest(other.rules_of, other.receivers, other.for_receivers)
    names = {"-": str(arguments.config or "the current settings"), "+": str(arguments.against)}
    file, sessions = open_sessions(arguments, config)
    progress, differences = Progress(file), 0

    def show(notice: Notice, sign: str) -> None:
        progress.clear()
        if arguments.json:
            print_json(msgspec.structs.asdict(notice) | ({"only_in": names[sign]} if sign else {}))
        else:
            _print_marked(sign, render_notice(notice) if arguments.full else timeline_entry(notice))

    for session in sessions:
        notices = ours.step(session.observation)
        found = {"": notices}
        if theirs:
            others = theirs.step(session.observation)
            found = {"-": only_in(notices, others), "+": only_in(others, notices)}
        for sign, differing in found.items():
            for notice in differing:
                differences += 1
                show(notice, sign)
        progress.tick()
    progress.clear()
    if not ours.looks:
        raise SchedwatchError(f"{file.path} holds no line that can be judged")
    configured = [cluster.name for cluster in config.clusters]
    if configured and (name := arguments.cluster) and name not in configured:
        warn(
            f"the configuration has no cluster {name}, so no cluster's own settings apply{suggestion(name, configured)}"
        )
    if not arguments.json:
        print("" if differences else "No notice differs.\n" if theirs else "No notice would have been sent.\n")
        if theirs:
            _print_marked("-", printable(names["-"]))
            print_blocks(ours.totals())
            print()
            _print_marked("+", printable(names["+"]))
        print_blocks((theirs or ours).totals())
    return CANNOT_SEE if file.damaged else 0

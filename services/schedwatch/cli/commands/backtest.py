from argparse import Namespace

import msgspec

from schedwatch.cli.config import load_config
from schedwatch.cli.main import CANNOT_SEE
from schedwatch.cli.output import print_blocks, print_json
from schedwatch.cli.recordings import Progress, open_sessions
from schedwatch.model.notice import Notice
from schedwatch.notify.receivers.terminal import render_notice
from schedwatch.replay.backtest import Backtest, only_in, timeline_entry
from schedwatch.report.blocks import Heading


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
            print(f"{sign} {render_notice(notice) if arguments.full else timeline_entry(notice)}".lstrip())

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
    if not arguments.json:
        print("" if differences else "No notice differs.\n" if theirs else "No notice would have been sent.\n")
        if theirs:
            print_blocks([Heading(f"- {names['-']}"), *ours.totals(), Heading(f"+ {names['+']}"), *theirs.totals()])
        else:
            print_blocks(ours.totals())
    return CANNOT_SEE if file.damaged else 0

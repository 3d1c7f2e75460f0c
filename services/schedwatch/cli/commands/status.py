"""`status` and `incidents`."""

from pathlib import Path

from schedwatch.cli.asking import ask, print_answers, read_clusters
from schedwatch.cli.constants import CANNOT_SEE, SERVICES
from schedwatch.cli.output import print_report, warn
from schedwatch.config.loading import load_config
from schedwatch.model import words
from schedwatch.model.errors import OutageError
from schedwatch.query.answer import merged
from schedwatch.query.lookup import Answers
from schedwatch.query.own_status import OwnStatus
from schedwatch.report.blocks import Report
from schedwatch.report.own_status import describe_own_status
from schedwatch.report.status import describe_incidents, describe_status


def incidents(*, config: Path | None, json: bool, cluster: str | None) -> int:
    clusters = read_clusters(load_config(config), cluster)
    if unwatched := [each.name for each in clusters if each.last_poll is None]:
        warn(f"no watcher is running for {words.listing(unwatched)}, so this is from one look")
    return print_answers(Answers([(each, each.incidents) for each in clusters]), describe_incidents, json=json)


def status(*, config: Path | None, json: bool, cluster: str | None) -> int:
    loaded = load_config(config)
    statuses = [(each, each.status()) for each in read_clusters(loaded, cluster)]
    try:
        own = ask(loaded, lambda query: query.own_status(SERVICES, [each.name for each in loaded.receivers]))
    except OutageError:
        # That the store is away has been said already.
        own = OwnStatus()
    answers, blocks = Answers(statuses), [block for _, each in statuses for block in describe_status(each)]
    print_report(Report(answers.as_json() | merged(own), blocks + describe_own_status(own)), json=json)
    return 0 if answers.complete else CANNOT_SEE

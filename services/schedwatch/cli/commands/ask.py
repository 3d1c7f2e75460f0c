"""The commands that answer questions about nodes, queues and jobs."""

import sys
from pathlib import Path

from schedwatch.cli.asking import print_answers, read_clusters
from schedwatch.cli.output import warn
from schedwatch.config.loading import load_config
from schedwatch.query.lookup import Lookup
from schedwatch.report.jobs import describe_pending, describe_why
from schedwatch.report.nodes import describe_nodes
from schedwatch.report.queues import describe_queues

_ROWS_ON_A_TERMINAL = 50


def _lookup(config: Path | None, cluster: str | None) -> Lookup:
    return Lookup(read_clusters(load_config(config), cluster), warn)


def nodes(
    *, config: Path | None, json: bool, cluster: str | None, names: list[str], queue: list[str], buckets: bool
) -> int:
    return print_answers(_lookup(config, cluster).nodes(names, queue, buckets=buckets), describe_nodes, json=json)


def queues(*, config: Path | None, json: bool, cluster: str | None, names: list[str]) -> int:
    return print_answers(_lookup(config, cluster).queues(names), describe_queues, json=json)


def pending(
    *, config: Path | None, json: bool, cluster: str | None, queue: list[str], user: list[str], limit: int | None
) -> int:
    limit = limit or (_ROWS_ON_A_TERMINAL if sys.stdout.isatty() and not json else None)
    return print_answers(_lookup(config, cluster).pending(queue, user, limit), describe_pending, json=json)


def why(*, config: Path | None, json: bool, cluster: str | None, jobs: list[str]) -> int:
    return print_answers(_lookup(config, cluster).why(jobs), describe_why, json=json)

"""`silence add`, `list` and `expire`."""

import getpass
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from schedwatch.cli.asking import ask
from schedwatch.cli.output import print_report, warn
from schedwatch.config.loading import Config, load_config
from schedwatch.model.errors import ConfigError
from schedwatch.model.settings import Duration
from schedwatch.model.typed_times import in_both_zones, read_time
from schedwatch.query.query import Query
from schedwatch.query.silences import SilenceList, SilenceScope, add_silences, expire_silences, list_silences
from schedwatch.report.blocks import Report
from schedwatch.report.own_status import describe_silences


def _show(config: Config, question: Callable[[Query], Awaitable[SilenceList]], json: bool) -> None:
    answer = ask(config, question, create_store=True)
    print_report(Report(answer, describe_silences(answer)), json=json)


def add(
    *,
    config: Path | None,
    json: bool,
    cluster: list[str],
    scenario: list[str],
    queue: list[str],
    nodes: list[str],
    all: bool,
    span: str | None,
    until: str | None,
    comment: str,
) -> int:
    loaded, now = load_config(config), datetime.now(UTC)
    ends_at, by = _end(span, until, now), ""
    with suppress(OSError, KeyError):
        by = getpass.getuser()
    if not (cluster or scenario or queue or nodes or all):
        raise ConfigError("say what to silence: --cluster, --scenario, --queue, --nodes or --all")
    scope = SilenceScope(cluster, scenario, queue, nodes)
    _show(loaded, lambda query: add_silences(query, scope, now=now, ends_at=ends_at, comment=comment, by=by), json)
    if until:
        warn(f"silenced until {in_both_zones(ends_at, None)}")
    return 0


def _end(span: str | None, until: str | None, now: datetime) -> datetime:
    try:
        ends_at = now + Duration.parse(span or "") if until is None else read_time(until, now, None, "future")
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if ends_at <= now:
        raise ConfigError(f"that silence would end at {in_both_zones(ends_at, None)}, which is in the past")
    return ends_at


def show(*, config: Path | None, json: bool) -> int:
    _show(load_config(config), list_silences, json)
    return 0


def expire(*, config: Path | None, json: bool, ids: list[str]) -> int:
    _show(load_config(config), lambda query: expire_silences(query, ids), json)
    return 0

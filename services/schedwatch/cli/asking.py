"""Reads clusters and prints the answers, for the commands that ask."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing, nullcontext
from typing import TypeVar

from schedwatch.cli.constants import CANNOT_SEE, SERVICES
from schedwatch.cli.output import print_blocks, print_json, print_report, warn
from schedwatch.config import Config
from schedwatch.model.errors import OutageError
from schedwatch.model.words import listing, printable
from schedwatch.query import Answers, AnswerT, Cluster, ClusterCheck, Lookup, OwnStatus, Query, SilenceList, merged
from schedwatch.receivers import render_finding
from schedwatch.report import (
    Block,
    describe_incidents,
    describe_own_status,
    describe_silences,
    describe_status,
    describe_visibility,
    in_brief,
    join_clusters,
    no_formula,
    visibility_warning,
)
from schedwatch.runtime import open_store, run_to_end, state_file

T = TypeVar("T")


def ask(config: Config, question: Callable[[Query], Awaitable[T]], *, create_store: bool = False) -> T:
    async def answer() -> T:
        has_store = create_store or config.site.redis_url is not None or state_file(config).exists()
        async with aclosing(open_store(config)) if has_store else nullcontext() as store:
            return await question(Query(config, store, may_poll=True, warn=warn))

    return run_to_end(answer())


def read_clusters(config: Config, only: str | None) -> list[Cluster]:
    """Warns of each that is not seen whole."""
    clusters = ask(config, lambda query: query.clusters(only))
    for cluster in clusters:
        if cluster.visibility.cause:
            warn(visibility_warning(cluster))
    return clusters


def lookup(config: Config, only: str | None) -> Lookup:
    return Lookup(read_clusters(config, only), warn)


def print_answers(answers: Answers[AnswerT], describe: Callable[[AnswerT], list[Block]], *, json: bool) -> int:
    """Returns the exit status."""
    if json:
        print_json(answers.as_json())
    else:
        texts = {cluster.name: describe(answer) for cluster, answer in answers.by_cluster if answer}
        print_blocks(join_clusters(texts) if answers.by_cluster[1:] else next(iter(texts.values()), []))
    return 0 if answers.complete else CANNOT_SEE


def print_status(config: Config, clusters: list[Cluster], *, json: bool) -> int:
    statuses = [(each, each.status()) for each in clusters]
    try:
        own = ask(config, lambda query: query.own_status(SERVICES, [each.name for each in config.receivers]))
    except OutageError:
        # That the store is away has been said already.
        own = OwnStatus()
    answers, blocks = Answers(statuses), [block for _, each in statuses for block in describe_status(each)]
    print_report(answers.as_json() | merged(own), blocks + describe_own_status(own), json=json)
    return 0 if answers.complete else CANNOT_SEE


def print_incidents(clusters: list[Cluster], *, json: bool) -> int:
    if unwatched := [each.name for each in clusters if each.last_poll is None]:
        warn(f"no watcher is running for {listing(unwatched)}, so this is from one poll")
    return print_answers(Answers([(each, each.incidents) for each in clusters]), describe_incidents, json=json)


def print_check(result: ClusterCheck) -> None:
    assert result.snapshot
    print(printable(f"{result.cluster}: {in_brief(result.snapshot)}"))
    for gap in result.snapshot.gaps:
        print(printable(f"Note: {gap}."))
    if result.snapshot.unwatched:
        print(f"Not watched: {', '.join(result.snapshot.unwatched)}. Its scheduler does not show them.")
    for found in result.situations:
        details = found.details if sys.stdout.isatty() else [*map(no_formula, found.details)]
        print("\n" + render_finding(found.severity.upper(), f"{result.cluster}: {found.summary}", details))
    if result.visibility.cause and not any(found.scenario == "no_data" for found in result.situations):
        print(printable(describe_visibility(result.visibility)))
    elif not result.situations:
        print("Nothing needs attention.")


def print_silences(config: Config, question: Callable[[Query], Awaitable[SilenceList]], *, json: bool) -> None:
    answer = ask(config, question, create_store=True)
    print_report(answer, describe_silences(answer), json=json)

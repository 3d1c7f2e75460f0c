"""Reads clusters and prints the answers, for the commands that ask."""

import gc
import shlex
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing, nullcontext
from pathlib import Path
from typing import TypeVar

from schedwatch.cli.caller import local_stand_in, login_name, readable_config, watchers_store
from schedwatch.cli.constants import CANNOT_SEE, SERVICES
from schedwatch.cli.output import print_blocks, print_json, print_report, warn
from schedwatch.config import Config
from schedwatch.model.errors import OutageError
from schedwatch.model.words import listing, printable, verb
from schedwatch.query import (
    Answers,
    AnswerT,
    Cluster,
    ClusterCheck,
    Lookup,
    OwnJobs,
    OwnStatus,
    Query,
    SilenceList,
    WhyAnswer,
    merged,
)
from schedwatch.receivers import render_finding
from schedwatch.report import (
    Block,
    describe_incidents,
    describe_own_status,
    describe_silences,
    describe_status,
    describe_visibility,
    describe_why,
    in_brief,
    join_clusters,
    no_formula,
    visibility_warning,
)
from schedwatch.runtime import open_store, run_to_end

T = TypeVar("T")
_Read = Callable[[Query, str | None], Awaitable[list[Cluster]]]


def ask(config: Config, question: Callable[[Query], Awaitable[T]], *, create_store: bool = False) -> T:
    async def answer() -> T:
        store, error = (open_store(config), "") if create_store else watchers_store(config)
        async with aclosing(store) if store else nullcontext():
            return await question(Query(config, store, may_poll=True, warn=warn, store_error=error))

    return run_to_end(answer())


def kept_to_the_end(read: Callable[[], T]) -> T:
    """The command ends soon. To walk its million records for cycles, or to free them one by one, would be wasted."""
    gc.disable()
    cycle: list[object] = [result := read()]
    cycle.append(cycle)
    return result


def read_clusters(
    config_file: Path | None, only: str | None, read: _Read = Query.clusters
) -> tuple[Query, list[Cluster]]:
    """Warns of each that is not seen whole. The query's store is closed by then."""

    async def question(query: Query) -> tuple[Query, list[Cluster]]:
        return query, await read(query, only)

    query, clusters = kept_to_the_end(lambda: ask(readable_config(config_file), question))
    if not only and (local := local_stand_in(query.config, clusters)):
        local_query, (found,) = ask(local, question)
        if found.observed:
            warn(f"{visibility_warning(clusters[0])}; the scheduler of this machine answers in its place")
            query, clusters = local_query, [found]
    for cluster in clusters:
        if cluster.visibility.cause:
            warn(visibility_warning(cluster))
    return query, clusters


def lookup(config_file: Path | None, only: str | None, read: _Read = Query.clusters) -> Lookup:
    return Lookup(read_clusters(config_file, only, read)[1], warn, summaries=read is Query.summaries)


def print_answers(answers: Answers[AnswerT], describe: Callable[[AnswerT], list[Block]], *, json: bool) -> int:
    """Returns the exit status."""
    if json:
        print_json(answers.as_json())
    else:
        texts = {cluster.name: describe(answer) for cluster, answer in answers.by_cluster if answer}
        print_blocks(join_clusters(texts) if answers.by_cluster[1:] else next(iter(texts.values()), []))
    return 0 if answers.complete else CANNOT_SEE


def print_why(config_file: Path | None, only: str | None, typed: list[str], *, json: bool) -> int:
    answers = lookup(config_file, only, lambda query, name: query.clusters_for_jobs(name, typed)).why(typed)
    # The answer for a heterogeneous job has its first component twice.
    return print_answers(answers, lambda its: describe_why(WhyAnswer(jobs=its.jobs) if its.jobs else its), json=json)


def print_own_jobs(config_file: Path | None, only: str | None, *, json: bool) -> int:
    user = login_name()
    answers = lookup(config_file, only, lambda query, name: query.clusters_for_user(name, user)).own_jobs(
        user, every=json
    )
    if json:
        return print_answers(answers, lambda _: [], json=True)

    def describe(own: OwnJobs) -> list[Block]:
        blocks, more = describe_why(WhyAnswer(jobs=own.jobs)), own.total - len(own.jobs)
        if more:
            rest = f"{more:,} more of your jobs {verb(more)} waiting"
            blocks.append(f"{rest}. To list them all: schedwatch pending --user {shlex.quote(user)}")
        return blocks

    if with_jobs := {cluster.name: describe(own) for cluster, own in answers.by_cluster if own and own.total}:
        print_blocks(join_clusters(with_jobs) if answers.by_cluster[1:] else next(iter(with_jobs.values())))
    elif all(cluster.visibility.extent == "whole" for cluster, _ in answers.by_cluster):
        print_blocks([f"No job of {user} is waiting."])
    else:
        print_blocks([f"No waiting job of {user} can be seen."])
    return 0 if answers.complete else CANNOT_SEE


def print_status(config_file: Path | None, only: str | None, *, json: bool) -> int:
    asked, clusters = read_clusters(config_file, only, Query.summaries)
    statuses, receivers = [(each, each.status()) for each in clusters], [each.name for each in asked.config.receivers]
    try:
        own = ask(asked.config, lambda query: query.own_status(SERVICES, receivers))
    except OutageError:
        # That the store is away has been said already.
        own = OwnStatus()
    answers, blocks = Answers(statuses), [block for _, each in statuses for block in describe_status(each)]
    print_report(answers.as_json() | merged(own), blocks + describe_own_status(own), json=json)
    return 0 if answers.complete else CANNOT_SEE


def print_incidents(config_file: Path | None, only: str | None, *, json: bool) -> int:
    query, clusters = read_clusters(config_file, only, Query.summaries)
    if not query.store_error and (unwatched := [each.name for each in clusters if each.last_poll is None]):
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

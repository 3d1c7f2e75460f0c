"""Reads clusters and prints the answers, for the commands that ask."""

import gc
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple, TypeVar

from schedwatch.cli.caller import local_stand_in, login_name, readable_config, watchers_store
from schedwatch.cli.constants import CANNOT_SEE, SERVICES
from schedwatch.cli.output import print_blocks, print_json, print_report, warn
from schedwatch.cli.past import open_past, read_moment
from schedwatch.config import Config, load_config
from schedwatch.model.errors import OutageError
from schedwatch.model.typed_times import in_both_zones
from schedwatch.model.words import listing, printable, verb
from schedwatch.query import (
    Answers,
    AnswerT,
    Cluster,
    ClusterCheck,
    Lookup,
    OwnJobs,
    OwnStatus,
    Past,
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


class Asked(NamedTuple):
    """What every question has: the configuration, perhaps one cluster, and perhaps a moment in the past."""

    config_file: Path | None
    only: str | None
    at: str | None


class _Found(NamedTuple):
    config: Config
    clusters: list[Cluster]
    past: Past | None
    store_error: str = ""


@contextmanager
def _read_clusters(asked: Asked, read: _Read) -> Iterator[_Found]:
    """Warns of each that is not seen whole."""
    at = None if asked.at is None else read_moment("--at", asked.at)
    config = load_config(asked.config_file) if at else readable_config(asked.config_file)
    with open_past(config) as past:
        if at:
            found = _Found(config, kept_to_the_end(lambda: past.clusters(asked.only, at)), past)
            warn(f"as of {in_both_zones(at, None)}")
        else:
            found = _read_present(config, asked.only, read, past)
        for cluster in found.clusters:
            if cluster.visibility.cause:
                warn(visibility_warning(cluster))
        yield found


def _read_present(config: Config, only: str | None, read: _Read, past: Past) -> _Found:
    async def question(query: Query) -> _Found:
        clusters = await read(query, only)
        return _Found(query.config, clusters, past if await query.may_have_history() else None, query.store_error)

    found = kept_to_the_end(lambda: ask(config, question))
    if not only and (local := local_stand_in(config, found.clusters)):
        stand_in = ask(local, question)
        if stand_in.clusters[0].observed:
            warn(f"{visibility_warning(found.clusters[0])}; the scheduler of this machine answers in its place")
            return stand_in._replace(past=None)
    return found


@contextmanager
def lookup(asked: Asked, read: _Read = Query.clusters) -> Iterator[Lookup]:
    with _read_clusters(asked, read) as found:
        yield Lookup(found.clusters, warn, found.past, summaries=read is Query.summaries)


def print_answers(answers: Answers[AnswerT], describe: Callable[[AnswerT], list[Block]], *, json: bool) -> int:
    """Returns the exit status."""
    if json:
        print_json(answers.as_json())
    else:
        texts = {cluster.name: describe(answer) for cluster, answer in answers.by_cluster if answer}
        print_blocks(join_clusters(texts) if answers.by_cluster[1:] else next(iter(texts.values()), []))
    return 0 if answers.complete else CANNOT_SEE


def print_why(asked: Asked, typed: list[str], *, json: bool) -> int:
    with lookup(asked, lambda query, name: query.clusters_for_jobs(name, typed)) as found:
        answers = found.why(typed)
    # The answer for a heterogeneous job has its first component twice.
    return print_answers(answers, lambda its: describe_why(WhyAnswer(jobs=its.jobs) if its.jobs else its), json=json)


def print_own_jobs(asked: Asked, *, json: bool) -> int:
    user = login_name()
    with lookup(asked, lambda query, name: query.clusters_for_user(name, user)) as found:
        answers = found.own_jobs(user, every=json)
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


def _warn_of_unjudged(clusters: list[Cluster]) -> None:
    if names := [each.name for each in clusters if each.is_past and not (each.is_unrecorded or each.judged_at)]:
        warn(f"the history lacks the incidents that {listing(names)} had then, so these are from one poll")


def print_status(asked: Asked, *, json: bool) -> int:
    with _read_clusters(asked, Query.summaries) as found:
        _warn_of_unjudged(found.clusters)
        statuses = [(each, None if each.is_unrecorded else each.status()) for each in found.clusters]
    try:
        own = ask(
            found.config, lambda query: query.own_status(SERVICES, [each.name for each in found.config.receivers])
        )
    except OutageError:
        # That the store is away has been said already, or does not matter to the past.
        own = OwnStatus()
    answers, blocks = Answers(statuses), [block for _, each in statuses if each for block in describe_status(each)]
    print_report(answers.as_json() | merged(own), blocks if asked.at else blocks + describe_own_status(own), json=json)
    return 0 if answers.complete else CANNOT_SEE


def print_incidents(asked: Asked, *, json: bool) -> int:
    with _read_clusters(asked, Query.summaries) as found:
        _warn_of_unjudged(found.clusters)
        answers = Answers([(each, None if each.is_unrecorded else each.incidents) for each in found.clusters])
    unwatched = [each.name for each in found.clusters if each.last_poll is None and not each.is_past]
    if unwatched and not found.store_error:
        warn(f"no watcher is running for {listing(unwatched)}, so this is from one poll")
    return print_answers(answers, describe_incidents, json=json)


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

"""What the commands that ask about clusters share."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TypeVar

from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import print_blocks, print_json, warn
from schedwatch.config.loading import Config
from schedwatch.query.cluster import Cluster
from schedwatch.query.lookup import Answers, AnswerT
from schedwatch.query.query import Query
from schedwatch.report.blocks import Block, join_clusters
from schedwatch.report.status import visibility_warning
from schedwatch.runtime.connections import state_file, using_store
from schedwatch.runtime.signals import run_to_end

T = TypeVar("T")


def ask(config: Config, question: Callable[[Query], Awaitable[T]], *, create_store: bool = False) -> T:
    async def answer() -> T:
        has_store = create_store or config.site.redis_url is not None or state_file(config).exists()
        async with using_store(config) if has_store else nullcontext() as store:
            return await question(Query(config, store, may_poll=True, warn=warn))

    return run_to_end(answer())


def read_clusters(config: Config, only: str | None) -> list[Cluster]:
    """Warns of each that is not seen whole."""
    clusters = ask(config, lambda query: query.clusters(only))
    for cluster in clusters:
        if cluster.visibility.cause:
            warn(visibility_warning(cluster))
    return clusters


def print_answers(answers: Answers[AnswerT], describe: Callable[[AnswerT], list[Block]], *, json: bool) -> int:
    """Returns the exit status."""
    if json:
        print_json(answers.as_json())
    else:
        texts = {cluster.name: describe(answer) for cluster, answer in answers.by_cluster if answer}
        print_blocks(join_clusters(texts) if answers.by_cluster[1:] else next(iter(texts.values()), []))
    return 0 if answers.complete else CANNOT_SEE

"""The commands that answer questions about clusters."""

# ruff: noqa: B006

import sys

from schedwatch.cli import parameters as p
from schedwatch.cli.constants import CANNOT_SEE

_ROWS_ON_A_TERMINAL = 50


def check(url: p.Url = None, /, *, cluster: p.Cluster = None, json: p.Json = False, config: p.Config) -> int:
    """Poll once, and say what needs attention.

    Exit status: 0 fine, 1 warning, 2 critical, 3 cannot see.

    Example: schedwatch check http://head.example.org:6820

    Args:
        url: Default: the configured clusters, or the scheduler on PATH.
    """
    from schedwatch.cli.asking import kept_to_the_end, print_check
    from schedwatch.cli.output import print_json, warn
    from schedwatch.model.severity import RANK
    from schedwatch.query import check_observation, poll_once
    from schedwatch.runtime import run_to_end
    from schedwatch.schedulers import cluster_at

    clusters = [run_to_end(cluster_at(url))] if url else config.select(cluster)
    observations = kept_to_the_end(lambda: run_to_end(poll_once(clusters)))
    results = [check_observation(observation, config) for observation in observations]
    for result in results:
        if result.error:
            warn(f"{result.cluster} cannot be read: {result.error}")
        elif not json:
            print_check(result)
    if json:
        print_json({"clusters": results})
    if any(result.visibility.extent != "whole" for result in results):
        return CANNOT_SEE
    return max((RANK[found.severity] for result in results for found in result.situations), default=0)


def status(*, at: p.At = None, cluster: p.Cluster = None, json: p.Json = False, config_file: p.ConfigAsTyped) -> int:
    """Show each cluster in brief, and schedwatch's own health.

    Example: schedwatch status --cluster alpha
    """
    from schedwatch.cli.asking import Asked, print_status

    return print_status(Asked(config_file, cluster, at), json=json)


def incidents(*, at: p.At = None, cluster: p.Cluster = None, json: p.Json = False, config_file: p.ConfigAsTyped) -> int:
    """List the incidents that are open now.

    Example: schedwatch incidents --json
    """
    from schedwatch.cli.asking import Asked, print_incidents

    return print_incidents(Asked(config_file, cluster, at), json=json)


def nodes(
    names: p.Names = [],
    /,
    *,
    queue: p.Queues = [],
    buckets: bool = False,
    at: p.At = None,
    cluster: p.Cluster = None,
    json: p.Json = False,
    config_file: p.ConfigAsTyped,
) -> int:
    """List nodes by state, or show one node and its jobs.

    Example: schedwatch nodes 'gpu[01-08]'

    Args:
        names: One node, or a list of them. Default: all.
        buckets: Show how full the nodes are, per queue and resource.
    """
    from schedwatch.cli.asking import Asked, lookup, print_answers
    from schedwatch.report import describe_nodes

    with lookup(Asked(config_file, cluster, at)) as found:
        return print_answers(found.nodes(names, queue, buckets=buckets), describe_nodes, json=json)


def queues(
    names: p.Names = [],
    /,
    *,
    at: p.At = None,
    cluster: p.Cluster = None,
    json: p.Json = False,
    config_file: p.ConfigAsTyped,
) -> int:
    """List the queues, or show one in full.

    Example: schedwatch queues gpu

    Args:
        names: Default: all.
    """
    from schedwatch.cli.asking import Asked, lookup, print_answers
    from schedwatch.query import Query
    from schedwatch.report import describe_queues

    with lookup(Asked(config_file, cluster, at), Query.clusters if names else Query.summaries) as found:
        return print_answers(found.queues(names), describe_queues, json=json)


def pending(
    *,
    user: p.List = [],
    queue: p.Queues = [],
    limit: p.Count = None,
    at: p.At = None,
    cluster: p.Cluster = None,
    json: p.Json = False,
    config_file: p.ConfigAsTyped,
) -> int:
    """List waiting jobs with their causes, longest first.

    Example: schedwatch pending --user ann,bob --queue gpu

    Args:
        user: Only these users' jobs.
        limit: Default: 50 on a terminal, otherwise all.
    """
    from schedwatch.cli.asking import Asked, lookup, print_answers
    from schedwatch.report import describe_pending

    limit = limit or (_ROWS_ON_A_TERMINAL if sys.stdout.isatty() and not json else None)
    with lookup(Asked(config_file, cluster, at)) as found:
        return print_answers(found.pending(queue, user, limit), describe_pending, json=json)


def why(
    jobs: p.Names = [],
    /,
    *,
    at: p.At = None,
    cluster: p.Cluster = None,
    json: p.Json = False,
    config_file: p.ConfigAsTyped,
) -> int:
    """Say why a job waits and what to do, or why it waited.

    Example: schedwatch why 4182

    Args:
        jobs: One or more ids, as the scheduler prints them. Default: your own waiting jobs.
    """
    from schedwatch.cli.asking import Asked, print_own_jobs, print_why

    asked = Asked(config_file, cluster, at)
    return print_why(asked, jobs, json=json) if jobs else print_own_jobs(asked, json=json)

"""Each view gives the data of the API, and what its page needs beside that."""

from dataclasses import dataclass
from typing import Any

from aiohttp import web
from msgspec import Struct

from schedwatch.model.hostlist import expand
from schedwatch.query import Cluster, Query, WhyAnswer, brief_of, merged
from schedwatch.report import cluster_facts, describe_job, describe_nodes, describe_own_status
from schedwatch.web import charts

_RECENT_EXITS = 10
_LINKED = 40


@dataclass(frozen=True)
class View:
    """One page, and its twin in the API."""

    template: str
    data: object
    cluster: Cluster | None
    context: dict[str, Any]


async def fleet(query: Query) -> View:
    found, own = await query.fleet(), await query.own_status()
    context = {"briefs": found.clusters, "own": describe_own_status(own, only_troubled_receivers=True)}
    return View("fleet", merged(found, own), None, context)


async def _cluster(query: Query, name: str, *, observed: bool = False) -> Cluster:
    if name not in query.names:
        raise web.HTTPNotFound(text=f"There is no cluster {name}.")
    found = await query.cluster(name)
    if observed and not found.observed:
        raise web.HTTPNotFound(text=f"{name} has not been seen yet.")
    return found


async def cluster(query: Query, cluster: str) -> View:
    found = await _cluster(query, cluster)
    trend, context = await query.trend(found), dict[str, Any]()
    if found.state:
        context["facts"] = cluster_facts(found.state)
        context["lines"], context["span"] = charts.trend_lines(trend.detail)
    if found.observed:
        context["cells"], context["nodes_per_cell"] = charts.node_map(found.node_fills())
        context["exits"] = found.recent_exits(_RECENT_EXITS)
    return View("cluster", merged(brief_of(found), found.incidents, trend), found, context)


async def incident(query: Query, incident: str) -> View:
    if (found := await query.incident(incident)) is None:
        raise web.HTTPNotFound(text="There is no such incident. It may not be announced yet, or be long over.")
    answer, its_cluster = found
    evidence = (answer.current or answer.latest).evidence or {}
    named = {"jobs": [job["id"] for job in evidence.get("longest", ())], "nodes": expand(answer.latest.nodes)[:_LINKED]}
    return View("incident", answer, its_cluster, {**merged(answer), **named, "evidence": evidence})


def _detail(found: Cluster, answer: Struct, **context: object) -> View:
    header = {"cluster": found.name, "at": found.observation.at, "stale": found.stale, "visibility": found.visibility}
    return View("detail", header | merged(answer), found, context)


async def job(query: Query, cluster: str, job: str) -> View:
    found = await _cluster(query, cluster, observed=True)
    if (answer := found.why(job)) is None:
        raise web.HTTPNotFound(text=f"There is no job {job} on {cluster} now.")
    return _detail(found, WhyAnswer(job=answer), blocks=describe_job(answer), nodes=expand(answer.nodes)[:_LINKED])


async def node(query: Query, cluster: str, node: str) -> View:
    found = await _cluster(query, cluster, observed=True)
    if found.find_node(node) is None:
        raise web.HTTPNotFound(text=f"There is no node {node} on {cluster} now.")
    answer = found.node(node)
    return _detail(found, answer, blocks=describe_nodes(answer), jobs=answer.node.jobs[:_LINKED])

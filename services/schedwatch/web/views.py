"""Each view gives the data of the API, and what its page needs beside that."""

from dataclasses import dataclass
from heapq import nlargest
from typing import Any

from aiohttp import web

from schedwatch.alerting.scenarios import self_health
from schedwatch.analysis.analysis import Analysis
from schedwatch.model.hostlist import expand
from schedwatch.query.reader import Reader
from schedwatch.report import delivery, jobs, nodes
from schedwatch.report.blocks import Report
from schedwatch.report.fleet import ClusterBrief, worst_first
from schedwatch.report.services import service_report
from schedwatch.report.status import cluster_facts
from schedwatch.state.deliveries import receiver_statuses
from schedwatch.state.roster import ESSENTIAL, read_fleet, read_losses
from schedwatch.web import charts

_RECENT_EXITS = 10
_LINKED = 40


@dataclass(frozen=True)
class View:
    template: str
    data: dict[str, Any]
    context: dict[str, Any]


async def fleet(reader: Reader) -> View:
    briefs = worst_first(await reader.briefs(reader.clusters))
    own = service_report(await read_fleet(reader.store, ESSENTIAL), await read_losses(reader.store))
    statuses = await receiver_statuses(reader.store, reader.receivers)
    troubled = delivery.receivers([each for each in statuses if each.trouble or each.refused])
    data = {"clusters": [brief.summary() for brief in briefs], **own.data, "receivers": statuses}
    return View("fleet", data, {"briefs": briefs, "own": own.blocks + troubled.blocks})


async def _brief(reader: Reader, cluster: str) -> ClusterBrief:
    if cluster not in reader.clusters:
        raise web.HTTPNotFound(text=f"There is no cluster {cluster}.")
    return (await reader.briefs([cluster]))[0]


async def cluster(reader: Reader, cluster: str) -> View:
    brief, trend = await _brief(reader, cluster), await reader.trend(cluster)
    data = brief.summary() | {"incidents": brief.incidents, "snapshot": brief.state, "trend": trend.points}
    context: dict[str, Any] = {"brief": brief}
    if brief.snapshot and brief.state:
        context["facts"] = cluster_facts(brief.state)
        context["lines"], context["span"] = charts.trend_lines(trend.extended(brief.snapshot.at, brief.state).points)
    if analysis := await reader.analysis(brief):
        context["cells"], context["nodes_per_cell"] = charts.node_map(analysis)
        context["exits"] = nlargest(
            _RECENT_EXITS, analysis.job_index.exits, key=lambda job: (job.state == "failed", job.ended_at)
        )
    return View("cluster", data, context)


async def incident(reader: Reader, incident: str) -> View:
    story, receipts = await reader.story(incident)
    if story is None:
        raise web.HTTPNotFound(text="There is no such incident. It may not be announced yet, or be long over.")
    notice = story.latest
    brief = None if notice.scenario == self_health.SCENARIO.name else (await reader.briefs([notice.cluster]))[0]
    # While it is open, detect knows more than the last notice said.
    current = next((each for each in brief.incidents if each["incident"] == incident), None) if brief else None
    evidence = current["evidence"] if current else notice.evidence
    timeline = [
        {
            "chapter": chapter,
            "told": {name: at for name, each in receipts.items() if (at := each.taken_at(chapter.id))},
        }
        for chapter in story.history
    ]
    data = {"latest": notice, "current": current, "timeline": timeline, "silenced": story.held}
    named = {"jobs": [job["id"] for job in evidence.get("longest", ())], "nodes": expand(notice.nodes)[:_LINKED]}
    return View("incident", data, {**data, **named, "brief": brief, "evidence": evidence})


async def _analysis(reader: Reader, cluster: str) -> tuple[ClusterBrief, Analysis]:
    brief = await _brief(reader, cluster)
    if (analysis := await reader.analysis(brief)) is None:
        raise web.HTTPNotFound(text=f"{cluster} has not been seen yet.")
    return brief, analysis


def _detail(brief: ClusterBrief, analysis: Analysis, report: Report, **links: Any) -> View:
    data = {
        "cluster": brief.cluster,
        "at": analysis.observation.at,
        "stale": brief.stale,
        "visibility": brief.visibility,
        **report.data,
    }
    return View("detail", data, {"brief": brief, "blocks": report.blocks, **links})


async def job(reader: Reader, cluster: str, job: str) -> View:
    brief, analysis = await _analysis(reader, cluster)
    if not (members := jobs.find_job(analysis.observation, job)):
        raise web.HTTPNotFound(text=f"There is no job {job} on {cluster} now.")
    report = jobs.why(analysis, members)
    related = expand((report.data["diagnosis"] or report.data)["nodes"])[:_LINKED]
    return _detail(brief, analysis, Report({"job": report.data}, report.blocks), nodes=related)


async def node(reader: Reader, cluster: str, node: str) -> View:
    brief, analysis = await _analysis(reader, cluster)
    if (found := nodes.find_node(analysis, node)) is None:
        raise web.HTTPNotFound(text=f"There is no node {node} on {cluster} now.")
    report = nodes.node(analysis, found)
    return _detail(brief, analysis, report, jobs=report.data["node"]["jobs"][:_LINKED])

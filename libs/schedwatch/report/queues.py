"""Queues: all of them, or one in full."""

from collections.abc import Collection

import msgspec

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.snapshot import summarise_queue
from schedwatch.model import words
from schedwatch.model.hostlist import abridge
from schedwatch.model.observation import Queue
from schedwatch.model.snapshot import QueueSummary
from schedwatch.report.blocks import Facts, Heading, Report, Table
from schedwatch.report.status import in_use, node_counts


def _stalled(summary: QueueSummary) -> int:
    return sum(stall.tasks for stall in summary.stalls)


def _as_data(summary: QueueSummary) -> dict[str, object]:
    return msgspec.structs.asdict(summary) | {"stalled": _stalled(summary)}


def queues(analysis: Analysis, only: Collection[str] = ()) -> Report:
    summaries = [summarise_queue(analysis, name, detail=1) for name in analysis.queues if not only or name in only]
    rows = [
        [
            summary.name,
            summary.state,
            f"those of {summary.nodes_of}" if summary.nodes_of else node_counts(summary.nodes),
            *(f"{count:,}" for count in (summary.running, summary.pending, _stalled(summary))),
            in_use(summary.resources),
        ]
        for summary in summaries
    ]
    table = Table(["queue", "state", "nodes", "running", "pending", "stalled", "in use"], rows, "No queues.")
    return Report({"queues": [_as_data(summary) for summary in summaries]}, [table])


def _limits(queue: Queue) -> str:
    time = "unlimited" if queue.max_seconds is None else words.duration(queue.max_seconds)
    counts = [("nodes per job", queue.max_nodes), ("CPUs per node", queue.max_cpus_per_node)]
    return ", ".join([f"time {time}", *(f"{what} {'unlimited' if most is None else most}" for what, most in counts)])


def queue(analysis: Analysis, name: str) -> Report:
    summary, settings = summarise_queue(analysis, name, detail=20), analysis.observation.queues.get(name)
    names = [node.name for pool in analysis.pools.of_queue(name) for node in pool.nodes]
    facts = [
        (
            "Nodes",
            f"{abridge(names)} ({node_counts(summary.nodes) or f'those of {summary.nodes_of}'})" if names else "none",
        ),
        ("In use", in_use(summary.resources)),
        ("Out of service", words.amounts(summary.lost)),
        ("Jobs", f"{summary.running:,} running, {summary.pending:,} pending, {_stalled(summary):,} stalled"),
    ]
    if settings and settings.state != "unknown":
        facts += [
            ("Limits", _limits(settings)),
            ("Quota", words.amounts(settings.quota)),
            ("QOS", settings.qos),
            ("Allowed QOS", ", ".join(settings.allowed_qos)),
            ("Allowed accounts", ", ".join(settings.allowed_accounts)),
            ("Oversubscribe", {True: "allowed", False: "", None: "cannot be read"}[settings.oversubscribe]),
        ]
    stalls = [
        [stall.cause, f"{stall.tasks:,}", words.duration(stall.waited_seconds), stall.why] for stall in summary.stalls
    ]
    return Report(
        {"queue": _as_data(summary) | {"settings": settings}},
        [
            Heading(f"{name} is {summary.state}" if summary.state != "unknown" else f"{name}: its state is not known"),
            Facts(facts),
            Table(["cause", "stalled", "longest", "why"], stalls),
        ],
    )

"""Queues: all of them, or one in full."""

from schedwatch.model import words
from schedwatch.model.hostlist import abridge
from schedwatch.model.observation import Queue
from schedwatch.model.quotas import Quota
from schedwatch.query import QueueAnswer, QueueList
from schedwatch.report.blocks import Block, Facts, Heading, Table
from schedwatch.report.status import in_use, node_counts


def describe_queues(answer: QueueList | QueueAnswer) -> list[Block]:
    return _one(answer) if isinstance(answer, QueueAnswer) else _list(answer)


def _list(answer: QueueList) -> list[Block]:
    rows = [
        [
            queue.name,
            queue.state,
            f"those of {queue.nodes_of}" if queue.nodes_of else node_counts(queue.nodes),
            *(f"{count:,}" for count in (queue.running, queue.pending, queue.stalled)),
            in_use(queue.resources),
        ]
        for queue in answer.queues
    ]
    return [Table(["queue", "state", "nodes", "running", "pending", "stalled", "in use"], rows, "No queues.")]


def _limits(queue: Queue) -> str:
    time = "unlimited" if queue.max_seconds is None else words.duration(queue.max_seconds)
    counts = [("nodes per job", queue.max_nodes), ("CPUs per node", queue.max_cpus_per_node)]
    return ", ".join([f"time {time}", *(f"{what} {'unlimited' if most is None else most}" for what, most in counts)])


def _quota(quota: Quota) -> tuple[str, str]:
    shares = []
    for name, nominal in quota.nominal.items():
        used = quota.used.get(name, 0)
        borrowed = f" ({words.quantity(name, used - nominal)} borrowed)" if used > nominal and quota.cohort else ""
        shares += [words.share(name, used, nominal) + borrowed] if used or nominal else []
    return f"Quota in flavor {quota.flavor}", ", ".join(shares) or "none"


def _one(answer: QueueAnswer) -> list[Block]:
    queue, settings, names = answer.queue, answer.queue.settings, answer.detail
    counts = node_counts(queue.nodes) or f"those of {queue.nodes_of}"
    facts = [
        ("Why", queue.reason),
        ("Nodes", f"{abridge(names)} ({counts})" if names else "none"),
        ("In use", in_use(queue.resources)),
        ("Out of service", words.amounts(queue.lost)),
        ("Jobs", f"{queue.running:,} running, {queue.pending:,} pending, {queue.stalled:,} stalled"),
    ]
    if settings and settings.state != "unknown":
        facts += [
            ("Limits", _limits(settings)),
            *(map(_quota, queue.quotas) if queue.quotas else [("Quota", words.amounts(settings.quota))]),
            ("Cohort", queue.quotas[0].cohort if queue.quotas else ""),
            ("QOS", settings.qos),
            ("Allowed QOS", ", ".join(settings.allowed_qos)),
            ("Allowed accounts", ", ".join(settings.allowed_accounts)),
            ("Oversubscribe", {True: "allowed", False: "", None: "cannot be read"}[settings.oversubscribe]),
        ]
    stalls = [
        [stall.cause, f"{stall.tasks:,}", words.duration(stall.waited_seconds), stall.why] for stall in queue.stalls
    ]
    state = f" is {queue.state}" if queue.state != "unknown" else ": its state is not known"
    return [Heading(queue.name + state), Facts(facts), Table(["cause", "stalled", "longest", "why"], stalls)]

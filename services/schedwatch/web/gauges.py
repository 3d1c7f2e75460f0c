"""The fleet's own figures, for Prometheus. They are read from the store, so every replica gives the same."""

from collections import Counter
from contextlib import suppress

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from schedwatch.model.errors import OutageError
from schedwatch.model.severity import RANK
from schedwatch.notify.ledger import outbox
from schedwatch.web.reader import Reader


async def fleet_gauges(reader: Reader) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"schedwatch_{name}", meaning, labels, registry=registry)

    age = gauge("data_age_seconds", "Since the cluster could last be seen.", "cluster")
    nodes = gauge("nodes", "Nodes, by state.", "cluster", "state")
    jobs = gauge("jobs", "Running, pending and stalled jobs.", "cluster", "state")
    capacity = gauge("capacity", "Of cpu, gpu and memory.", "cluster", "resource")
    allocated = gauge("allocated", "Of cpu, gpu and memory.", "cluster", "resource")
    incidents = gauge("incidents", "Open incidents.", "cluster", "severity")
    queued = gauge("queued_notices", "Notices that a receiver has yet to take.", "receiver")
    with suppress(OutageError):
        for brief in await reader.briefs(reader.clusters):
            name, severities = brief.cluster, Counter(each["severity"] for each in brief.incidents)
            for severity in RANK:
                incidents.labels(name, severity).set(severities[severity])
            if brief.age_seconds is not None:
                age.labels(name).set(brief.age_seconds)
            # Old figures must not pass for new ones.
            if (state := brief.state) and not brief.stale:
                for node_state, count in state.nodes.by_state.items():
                    nodes.labels(name, node_state).set(count)
                for job_state, count in (
                    ("running", state.running),
                    ("pending", state.pending.tasks),
                    ("stalled", state.pending.stalled),
                ):
                    jobs.labels(name, job_state).set(count)
                for resource in state.resources.keys() & {"cpu", "gpu", "memory"}:
                    capacity.labels(name, resource).set(state.resources[resource].total)
                    allocated.labels(name, resource).set(state.resources[resource].allocated)
        for receiver in reader.receivers:
            queued.labels(receiver).set(await reader.store.length(outbox(receiver)))
    return generate_latest(registry)

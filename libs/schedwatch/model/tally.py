"""The figures of one poll that a report adds up over time."""

from msgspec import Struct

from schedwatch.model.observation import NodeState
from schedwatch.model.reasons import Cause
from schedwatch.model.records import Amount, Resources


class UnhealthyNodes(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Nodes that are alike in what is wrong with them. The figures are for each."""

    nodes: str
    state: NodeState
    reason: str = ""
    lost_gpus: Amount = 0
    lost_jobs: int = 0


class Tally(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a figure is None, the last one still stands."""

    # For how long it stands, unless a later poll takes its place.
    fresh_seconds: float = 0
    unhealthy: tuple[UnhealthyNodes, ...] | None = None
    # Nodes that have neither failed nor recovered.
    unjudged: str = ""
    # The waiting tasks, and how they were split by cause when that was last counted.
    waiting_tasks: int = 0
    waiting: dict[Cause, float] | None = None
    # What is free in the queues in which a job waits, and not by choice.
    idle: Resources = {}

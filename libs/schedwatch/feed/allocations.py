from schedwatch.model.observation import Job
from schedwatch.model.records import Resources

_PLACED = ("running", "suspended")


class Allocations:
    """What the jobs hold on each node, for a feed whose nodes do not say."""

    def __init__(self) -> None:
        # By node, and then by job.
        self.shares: dict[str, dict[str, Resources]] = {}
        # The nodes that give their own figure.
        self.own: set[str] = set()
        # The nodes that jobs have come to or left. Its user empties it.
        self.changed: set[str] = set()

    def add(self, job: Job) -> None:
        if job.state in _PLACED:
            for node, share in job.placement.items():
                self.shares.setdefault(node, {})[job.id] = share
            self.changed.update(job.placement)

    def remove(self, job: Job | None) -> None:
        if job and job.state in _PLACED:
            for node in filter(self.shares.__contains__, job.placement):
                self.shares[node].pop(job.id, None)
                if not self.shares[node]:
                    del self.shares[node]
            self.changed.update(job.placement)

    def on(self, node: str) -> Resources:
        """Afresh from the jobs, never by adding up changes, so a job that is pushed twice counts once."""
        held: Resources = {}
        for share in self.shares.get(node, {}).values():
            for resource, amount in share.items():
                held[resource] = held.get(resource, 0) + amount
        return held

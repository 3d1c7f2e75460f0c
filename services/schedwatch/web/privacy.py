"""Whether the dashboard holds jobs that a scheduler hides from ordinary users."""

from collections.abc import Mapping

from schedwatch.model.privacy import Privacy
from schedwatch.query.reader import Reader
from schedwatch.state import privacy


async def hides_jobs(reader: Reader, by_cluster: Mapping[str, bool | None]) -> bool:
    """`by_cluster` is what the configuration tells. Where it is None, the cluster's reader has stored the answer."""
    if any(by_cluster.values()):
        return True
    asked = [cluster for cluster, hides in by_cluster.items() if hides is None]
    known = await privacy.read(reader.store, asked)
    if unknown := [cluster for cluster in asked if cluster not in known]:
        # A cluster that has never been seen has nothing to hide. One that an earlier release saw may have.
        seen = [brief.cluster for brief in await reader.briefs(unknown) if brief.snapshot]
        known |= dict.fromkeys(seen, Privacy()) | await privacy.read(reader.store, seen)
    return any(each.private for each in known.values())

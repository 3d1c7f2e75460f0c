from contextlib import suppress
from datetime import timedelta

import msgspec
import structlog
from msgspec.structs import replace

from schedwatch.model.errors import OutageError
from schedwatch.model.observation import Observation
from schedwatch.model.privacy import PRIVACY, Privacy
from schedwatch.schedulers.slow_facts import SlowFact, SpareTime
from schedwatch.schedulers.slurm.configuration import Configuration
from schedwatch.schedulers.source import SourceState
from schedwatch.store import Change, fetch

log = structlog.get_logger()

# Hidden jobs show only while they run.
_HIDDEN_COUNTS_FOR = timedelta(days=1)
_POLLS_BETWEEN_CHECKS = 10


class PrivacyCheck:
    """Learns whether PrivateData hides users' jobs from each other, and remembers it. It cannot fail a poll."""

    def __init__(self, state: SourceState | None) -> None:
        self._state = state
        self._known: Privacy | None = None
        self._last_error, self._polls_unchecked = "", 0

    async def marked(
        self, observation: Observation, configuration: SlowFact[Configuration], spare: SpareTime
    ) -> Observation:
        today, stored = observation.at.date(), self._known
        self._polls_unchecked += 1
        # The store may have lost it. A cluster then counts as private, so that is urgent only if it is.
        if self._state and (not stored or stored.private or self._polls_unchecked >= _POLLS_BETWEEN_CHECKS):
            stored, self._polls_unchecked = None, 0
            with suppress(OutageError, TimeoutError):
                async with spare.limit():
                    stored = await fetch(self._state.store, self._state.key(PRIVACY), Privacy)
        known = self._known or stored or Privacy()
        configured, hidden_on = known.configured, known.hidden_on
        if configuration.error and configuration.error != self._last_error:
            log.warning("cannot tell whether PrivateData hides jobs", error=configuration.error)
        self._last_error = configuration.error
        configured = configuration.value.hides_jobs if configuration.value else configured
        if configured is not None:
            private = configured
        else:
            hidden_on = today if _hides_jobs_from_us(observation) else hidden_on
            private = bool(configuration.error) or (hidden_on is not None and today - hidden_on <= _HIDDEN_COUNTS_FOR)
        self._known = Privacy(private=private, configured=configured, hidden_on=hidden_on)
        if self._state and self._known != stored:
            change = Change(put={self._state.key(PRIVACY): msgspec.json.encode(self._known)})
            self._polls_unchecked = _POLLS_BETWEEN_CHECKS
            with suppress(OutageError, TimeoutError):
                async with spare.limit():
                    await self._state.store.commit(change)
        return replace(observation, private=private, counted_jobs=observation.counted_jobs if private else 0)


def _hides_jobs_from_us(observation: Observation) -> bool:
    """Most busy nodes have no job that we can see. A few may, since nodes and jobs are read at different instants."""
    busy = {node.name for node in observation.nodes.values() if node.allocated}
    unexplained = busy.difference(*[job.placement for job in observation.jobs.values() if job.placement])
    return not observation.refused_jobs and 2 * len(unexplained) > len(busy)

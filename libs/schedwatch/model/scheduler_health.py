"""How the scheduler itself is doing, in terms that fit every scheduler."""

from schedwatch.model.records import Record


class SchedulerHealth(Record, frozen=True, kw_only=True):
    """What a scheduler does not show keeps its default."""

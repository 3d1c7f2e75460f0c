"""What caps work, other than the nodes."""

from schedwatch.model.records import Amount, Record, Whole


class Limit(Record, frozen=True, kw_only=True):
    """A cap on what some jobs may use."""

    name: str
    resource: str
    allowed: Amount


class License(Record, frozen=True, kw_only=True):
    """A licence that the scheduler counts."""

    total: Whole

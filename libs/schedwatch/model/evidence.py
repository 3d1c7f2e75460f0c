"""What the evidence of every diagnosis is made of."""

from collections.abc import Iterable
from datetime import datetime
from heapq import nsmallest
from typing import Self

from msgspec import Struct

from schedwatch.model.observation import Job
from schedwatch.model.records import Amount
from schedwatch.model.times import LATEST

_NAMED = 3


class Fact(Struct, frozen=True, kw_only=True, tag_field="kind"):
    """One piece of evidence. Its tag, `kind` in JSON, says which."""


class Holder(Struct, frozen=True, kw_only=True):
    """A running job that holds some of what a waiting job needs."""

    job: str
    user: str
    resource: str
    amount: Amount
    # When its time limit runs out.
    ends_by: datetime | None


class Holders(Struct, frozen=True):
    """The few that end first, and how many there are in all."""

    first: tuple[Holder, ...] = ()
    total: int = 0

    @classmethod
    def of(cls, resource: str, held: Iterable[tuple[Job, Amount]]) -> Self:
        holding = [(job, amount) for job, amount in held if amount]
        first = nsmallest(_NAMED, holding, key=lambda pair: (pair[0].ends_by or LATEST, -pair[1], pair[0].id))
        named = (
            Holder(job=job.id, user=job.user, resource=resource, amount=amount, ends_by=job.ends_by)
            for job, amount in first
        )
        return cls(tuple(named), len(holding))

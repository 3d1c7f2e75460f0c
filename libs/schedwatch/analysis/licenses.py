"""Whether the licences that a job asks for are free."""

from collections import defaultdict
from functools import cached_property

from schedwatch.analysis.job_index import JobIndex
from schedwatch.model import words
from schedwatch.model.evidence import Fact, Holders
from schedwatch.model.observation import Job, Observation
from schedwatch.model.records import Amount


class LicenseShort(Fact, frozen=True, kw_only=True, tag="license"):
    """A job needs more of a licence than is free."""

    name: str
    total: Amount
    # `used_elsewhere` is part of `used`.
    used: Amount
    used_elsewhere: Amount
    reserved: Amount
    needed: Amount
    holders: Holders
    # False if it asks for more than exist.
    waiting_helps: bool


class Licenses:
    """An observation's licences, with the use that its jobs make of them."""

    def __init__(self, observation: Observation, job_index: JobIndex, sees_all: bool) -> None:
        self._licenses, self._placed, self._sees_all = observation.licenses or {}, job_index.placed, sees_all
        self._holders: dict[str, Holders] = {}

    def blocking(self, job: Job) -> LicenseShort | None:
        """A licence of which it asks for more than exist comes before one that is only in use."""
        asked = [(name, needed) for name, needed in job.needs.licenses.items() if name in self._licenses]
        short = [found for name, needed in asked if (found := self._short(job, name, needed))]
        return min(short, key=lambda found: found.waiting_helps, default=None)

    def unsure(self, job: Job) -> str:
        """A licence that may hold the job back although `blocking` does not say so. Empty if there is none."""
        for name, needed in job.needs.licenses.items():
            known = self._licenses.get(name)
            if known is None or needed + self._used[name] + known.reserved > known.total:
                return f"licence {words.clip(name)}"
        return ""

    def _short(self, job: Job, name: str, needed: Amount) -> LicenseShort | None:
        known = self._licenses[name]
        # What is reserved may be reserved for this very job.
        reserved = 0 if job.needs.reservation else known.reserved
        if needed + self._used[name] + reserved <= known.total:
            return None
        if name not in self._holders:
            self._holders[name] = Holders.of("license", self._held[name])
        return LicenseShort(
            name=name,
            total=known.total,
            used=self._used[name],
            used_elsewhere=known.used_elsewhere,
            reserved=reserved,
            needed=needed,
            holders=self._holders[name],
            waiting_helps=needed <= known.total,
        )

    @cached_property
    def _held(self) -> dict[str, list[tuple[Job, Amount]]]:
        held = defaultdict(list)
        for job in self._placed:
            for name, amount in job.needs.licenses.items():
                held[name].append((job, amount))
        return held

    @cached_property
    def _used(self) -> dict[str, Amount]:
        used = {}
        for name, known in self._licenses.items():
            seen = sum(amount for _, amount in self._held[name])
            used[name] = (seen if self._sees_all else max(seen, known.used)) + known.used_elsewhere
        return used

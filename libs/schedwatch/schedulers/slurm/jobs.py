"""A cluster's jobs from poll to poll, with what the rest of the reader asks of them kept up to date."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

from schedwatch.model.changes import revised
from schedwatch.model.observation import Job
from schedwatch.model.reasons import Reason
from schedwatch.schedulers.listing import Listing

KeyT = TypeVar("KeyT", bound=Hashable)

BY_RULE = frozenset({"limit_user", "limit_global", "bad_resreq", "license"})
FOR_ROOM = frozenset({"priority", "no_resource"})


class Waiting:
    """The waiting jobs. Each count has only the keys that some job has."""

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self.jobs = self.licensed = 0
        # By account and user; by account; by QOS; by queue, reason and reservation; by user, account, QOS and rule.
        self.owners: dict[tuple[str, str], int] = {}
        self.accounts: dict[str, int] = {}
        self.qos: dict[str, int] = {}
        self.waits: dict[tuple[str, Reason | None, str], int] = {}
        self.held_back: dict[tuple[str, str, str, str], int] = {}
        # The jobs whose reasons may need correcting, and those of which something is unread.
        self.by_reason: dict[Reason, dict[str, Job]] = {}
        self.unclear: dict[tuple[str, ...], dict[str, Job]] = {}
        for job in jobs:
            self.change(None, job)

    @property
    def accounted(self) -> bool:
        return any(self.qos) or any(self.accounts)

    def change(self, old: Job | None, new: Job | None) -> None:
        if old and old.state == "pending":
            self._count(old, -1)
        if new and new.state == "pending":
            self._count(new, 1)

    def _count(self, job: Job, step: int) -> None:
        reason, needs = job.reason, job.needs
        self.jobs += step
        self.licensed += step if needs.licenses else 0
        _count(self.owners, (job.account, job.user), step)
        _count(self.accounts, job.account, step)
        _count(self.qos, job.qos, step)
        for queue in job.queues:
            _count(self.waits, (queue, reason, needs.reservation), step)
        if reason and reason.code in BY_RULE:
            _count(self.held_back, (job.user, job.account, job.qos, reason.raw), step)
        if reason and (reason.code in BY_RULE or reason.code == "system_hold"):
            _file(self.by_reason, reason, job, step)
        if needs.unread:
            _file(self.unclear, needs.unread, job, step)

    def with_code(self, code: str) -> list[Job]:
        return [job for reason, jobs in self.by_reason.items() if reason.code == code for job in jobs.values()]


def _count(counts: dict[KeyT, int], key: KeyT, step: int) -> None:
    if total := counts.get(key, 0) + step:
        counts[key] = total
    else:
        del counts[key]


def _file(groups: dict[KeyT, dict[str, Job]], key: KeyT, job: Job, step: int) -> None:
    if step > 0:
        groups.setdefault(key, {})[job.id] = job
    else:
        del groups[key][job.id]
        if not groups[key]:
            del groups[key]


class Jobs:
    """Follows a listing, and gives each observation its jobs as a revision of the last one's."""

    def __init__(self, listing: Listing[Any, Any, Job]) -> None:
        self.listing, self.waiting = listing, Waiting()
        # The queues in which a job has started, and in which one has stopped running, since the last observation.
        self.started_in: set[str] = set()
        self.stopped_in: set[str] = set()
        # By id, the names that could pass for fields of `scontrol show job`.
        self.odd_names: dict[str, str] = {}
        self._given: dict[str, Job] = {}
        self._outdated: list[str] = []

    def update(self) -> None:
        """After the listing has changed."""
        records, replaced = self.listing.records, self.listing.take_replaced()
        for key, old in replaced.items():
            new = records.get(key)
            self.waiting.change(old, new)
            if new and ("=" in new.name or "\n" in new.name):
                self.odd_names[key] = new.name
            elif old:
                self.odd_names.pop(key, None)
            if new and new.state == "running":
                if not old or new.started_at != old.started_at:
                    self.started_in.add(new.queue)
            elif old and old.state == "running":
                self.stopped_in.add(old.queue)
        self._outdated += replaced

    def corrected(self, corrections: Iterable[Job]) -> dict[str, Job]:
        """For the observation: as they are listed, but for these."""
        records, corrected = self.listing.records, {job.id: job for job in corrections}
        changed = {key: records[key] for key in self._outdated if key in records}
        changed.update(corrected)
        self._given = revised(self._given, changed, [key for key in self._outdated if key not in records])
        self._outdated, self.started_in, self.stopped_in = list(corrected), set(), set()
        return self._given

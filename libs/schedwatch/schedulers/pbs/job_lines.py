"""The list of jobs from poll to poll. Only a job of which something lasting has changed is read again."""

import re
from collections.abc import Collection, Iterable
from datetime import datetime
from itertools import repeat
from operator import attrgetter

from schedwatch.model.observation import ENDED, Job
from schedwatch.model.times import EARLIEST, LATEST
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.jobs import parse_job
from schedwatch.schedulers.pbs.lines import Lines
from schedwatch.schedulers.pbs.reasons import FIGURES
from schedwatch.schedulers.pbs.site import Site

# No value can pass for this, since a bar in a value is escaped and no field comes before the name.
_SURE_HEADING = re.compile(rb"Job Id: [^|\\]+\|Job_Name=")
# In the order in which they are printed, the fields after the state that move at each poll, or are long and never read.
_UNREAD = (b"|mtime=", b"|Variable_List=", b"|eligible_time=")
_UNREAD_WITH_FIGURES = (*_UNREAD[:2], FIGURES.encode(), *_UNREAD[2:])


def _lasting_hash(record: bytes, unread: tuple[bytes, ...]) -> int:
    """Without `resources_used` and the `unread`. A value that imitates one of those can leave out only itself."""
    find = record.find
    start = find(b"|job_state=")
    used = find(b"|resources_used.", 0, start)
    kept = [record[: used if used > 0 else start]]
    for mark in unread:
        if (found := find(mark, start)) > 0:
            kept.append(record[start:found])
            start = find(b"|", found + 1)
    return hash((*kept, record[start:]))


class JobLines(Lines[Job]):
    COMMAND, HEADING = "qstat", b"Job Id: "

    def __init__(self, asked: Collection[str]) -> None:
        """The jobs that are `asked` about are kept however long ago they ended."""
        super().__init__("job")
        self._asked = {_number(each) for each in asked}
        self._site: Site | None = None
        self._horizon = EARLIEST

    def prepare(self, site: Site, horizon: datetime) -> None:
        """For the next poll, which leaves out the jobs that ended before the `horizon`."""
        before, self._site = self._site, site
        if before and before is not site:
            same = before.common == site.common
            queues = {job.queue for job in self.records.values()}
            changed = {each for each in queues if not (same and before.rules(each).own == site.rules(each).own)}
            self.forget(lambda job: job.queue in changed)
        if horizon != self._horizon:
            self._horizon = horizon
            self.forget(self._is_too_old)

    def _is_too_old(self, job: Job) -> bool:
        return job.state in ENDED and (job.ended_at or LATEST) < self._horizon and _number(job.id) not in self._asked

    def _may_go_on(self, lines: list[bytes], /) -> Iterable[bool]:
        # OpenPBS 23.06 prints the first byte of some characters as a caret and a line break.
        return map(bytes.endswith, lines, repeat(b"^\n"))

    def _goes_on(self, record: list[bytes], line: bytes, /) -> bool:
        return record[-1].endswith(b"^\n") and not _SURE_HEADING.match(line)

    def _hash_each(self, records: list[bytes], /) -> Iterable[int]:
        assert self._site
        return map(_lasting_hash, records, repeat(_UNREAD_WITH_FIGURES if self._site.common.is_large else _UNREAD))

    def _convert(self, record: bytes, /) -> Job | None:
        assert self._site
        job = None if record.isspace() else parse_job(text.decode(record), self._site)
        return None if job and self._is_too_old(job) else job

    def _names(self, jobs: Iterable[Job], /) -> Iterable[str]:
        return map(attrgetter("id"), jobs)


def _number(job_id: str) -> str:
    return re.split(r"\D", job_id, maxsplit=1)[0]

"""Imports the output of sacct: each of its rows becomes a job."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo
from typing import TextIO, TypeVar

from schedwatch.feed import history_lines
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.hostlist import expand
from schedwatch.model.observation import ENDED, Job, Needs
from schedwatch.model.reasons import Reason
from schedwatch.model.times import bounded
from schedwatch.model.words import clip, listing, plural
from schedwatch.schedulers.slurm.records import FAILURES, JOB_STATES, count_tasks
from schedwatch.schedulers.slurm.requests import Options, parse_allocation
from schedwatch.schedulers.slurm.sacct_cells import DateOrder, read_count, read_exit_status, read_time
from schedwatch.schedulers.slurm.sacct_table import EXPORT, Row, Table

T = TypeVar("T")

_WANTED = ("Submit", "Start", "User", "Partition", "NodeList")
_TIMES = ("Submit", "Eligible", "Start", "End")
_TEXTS = ("User", "Account", "Partition", "QOS", "Cluster", "JobName", "NodeList", "ReqTRES")
_JOB_ID = re.compile(r"(\d+)(?:_(\d+)|_\[(.+)\]|\+\d+)?(\.[\w+.]*)?")
_POINT_ZERO = re.compile(r"(\d+)[.,]0+")
_THOUSANDS = re.compile(r"\d{1,3}([,' \xa0\u202f]\d{3})+")
_MAX_BAD_ROWS_AT_THE_START = 1000
_CANNOT_SHOW = (
    "Accounting history has no nodes, capacities or pending reasons. So it cannot show worker_health, "
    "util_skew or overcommit, nor why a job waited, and a wait on its owner's own quota counts as a stall."
)


def import_sacct(
    text: TextIO, columns: list[str], zone: tzinfo, complain: Callable[[str], None]
) -> tuple[Iterator[bytes], list[str]]:
    reader = _Reader(Table(text, columns), zone, complain)
    reader.read()
    return history_lines(reader.jobs), [*reader.notes(), _CANNOT_SHOW]


class _Reader:
    def __init__(self, table: Table, zone: tzinfo, complain: Callable[[str], None]) -> None:
        self._table, self._zone, self._complain = table, zone, complain
        self.jobs: list[tuple[str, Job]] = []
        self._order = DateOrder()
        self._line = 0
        self._left_out: Counter[str] = Counter({"job step": 0})
        self._cut_columns: set[str] = set()
        # Kept until there is a job, so that a file with none is refused in one line.
        self._problems: list[str] = []

    def read(self) -> None:
        # What 04/03 or 12.0 means shows only in the file as a whole.
        unclear: list[tuple[int, Row]] = []
        for line, cells in self._table.rows():
            self._line = line
            try:
                row = self._table.named(cells)
            except ValueError as error:
                self._add_problem(error)
            else:
                needs_order = [self._order.learn(row.get(column.lower(), "")) for column in _TIMES]
                if any(needs_order) or (_POINT_ZERO.fullmatch(row["jobid"]) and not _lacks_owner(row)):
                    unclear.append((self._line, row))
                else:
                    self._take(row)
            if len(self._problems) >= _MAX_BAD_ROWS_AT_THE_START and not unclear:
                break
        self._take_unclear(unclear)
        if not self.jobs:
            if self._problems:
                raise SchedwatchError(f"no job can be read; {self._problems[0]}")
            held = "only job steps" if self._left_out["job step"] else "no row below its header"
            raise SchedwatchError(f"it holds {held}; export with: {EXPORT}")

    def _take_unclear(self, rows: list[tuple[int, Row]]) -> None:
        """12.0 is a step if the file also has job 12. If not, it is job 12 as a spreadsheet writes it."""
        ids = {job.id for _, job in self.jobs} | {row["jobid"] for _, row in rows} if rows else set()
        for line, row in rows:
            self._line = line
            if (number := _POINT_ZERO.fullmatch(row["jobid"])) and number[1] not in ids and not _lacks_owner(row):
                row["jobid"] = number[1]
                # With no owner to tell them apart, the first such row is the job, and the next its step.
                if "user" not in row and "partition" not in row:
                    ids.add(number[1])
            self._take(row)

    def _add_problem(self, problem: object) -> None:
        self._problems.append(f"line {self._line}: {problem}")
        self._report_problems()

    def _report_problems(self) -> None:
        if self.jobs:
            for problem in self._problems:
                self._complain(problem)
            self._problems.clear()

    def _take(self, row: Row) -> None:
        if _THOUSANDS.fullmatch(row["jobid"]):
            row["jobid"] = re.sub(r"\D", "", row["jobid"])
        job_id = _JOB_ID.fullmatch(row["jobid"])
        if job_id and job_id[4] and not re.fullmatch(r"\.\d+E\+\d+", job_id[4]):
            self._left_out["job step"] += 1
        elif not (job_id or row["state"] or row["end"] or any(map(str.isdigit, row["jobid"]))):
            self._left_out["total or caption"] += 1
        else:
            try:
                self.jobs.append((row.get("cluster", ""), self._job(row)))
            except ValueError as error:
                self._add_problem(error)
            self._report_problems()

    def notes(self) -> Iterator[str]:
        order = f", dates {min(self._order.possible)}" if len(self._order.possible) == 1 else ""
        left_out = " and ".join(plural(count, what) for what, count in self._left_out.items())
        yield f"Read {plural(len(self.jobs), 'job')}, with times in {self._zone}{order}, and left out {left_out}."
        if absent := [column for column in _WANTED if column.lower() not in self._table.columns]:
            yield f"The file has no column {', '.join(absent)}, so notices will say less."
        if self._cut_columns:
            yield f"sacct has cut values of {', '.join(sorted(self._cut_columns))} to fit; export with -P to keep them."
        names = {name for _, job in self.jobs for name in (job.user, job.account, job.queue)}
        if garbled := sorted(name for name in names if "\ufffd" in name):
            yield f"The file is not all UTF-8, so these names have lost letters: {listing(garbled)}."
        for names in ({job.queue for _, job in self.jobs}, {job.user for _, job in self.jobs}):
            spellings = Counter(name.casefold() for name in names)
            if alike := sorted(name for name in names if spellings[name.casefold()] > 1):
                yield f"Names that differ only in case are kept apart, as in Slurm: {listing(alike)}."

    def _job(self, row: Row) -> Job:
        array, task, tasks = _cell(row, "JobID", _id_parts)
        state_name = _cell(row, "State", _state_name)
        state = JOB_STATES[state_name]
        submitted, eligible, started, ended = self._times(row)
        if state in ENDED and not ended:
            raise ValueError(f"job {row['jobid']} is {state_name}, but has no End")
        if ended and state not in ENDED:
            # Requeued or resized: this run of it is over.
            state = "preempted"
        if self._table.aligned:
            cut = [column for column in _TEXTS if row.get(column.lower(), "").endswith("+")]
            self._cut_columns.update(cut)
            # Half a name still tells jobs apart, but half a list would be wrong.
            row |= {column.lower(): "" for column in cut if column in ("NodeList", "ReqTRES")}
        placed: tuple[str, ...] = self._optional(row, "NodeList", _hosts, ()) if started else ()
        nodes = self._optional(row, "NNodes", read_count, 0) or 1
        request = self._optional(row, "ReqTRES", lambda text: parse_allocation(text, Options(nodes)), None)
        cpus = 0 if request else self._optional(row, "ReqCPUS", read_count, 0)
        exit_code, signal = self._optional(row, "ExitCode", read_exit_status, None) or (None, None)
        return Job(
            id=row["jobid"],
            state=state,
            queue=row.get("partition", "").partition(",")[0],
            name=row.get("jobname", ""),
            user=row.get("user", ""),
            account=row.get("account", ""),
            qos=row.get("qos", ""),
            array=array if task or tasks else "",
            tasks=count_tasks(tasks) if tasks else 1,
            submitted_at=submitted,
            eligible_at=eligible,
            # A job that was cancelled as it waited is given its end as its start.
            started_at=started if placed or started != ended else None,
            ended_at=ended,
            request=request or ({"cpu": cpus} if cpus else {}),
            needs=Needs(nodes=nodes, may_spread=True),
            reason=Reason("held", "never eligible", inferred=True) if "eligible" in row and not eligible else None,
            placement={host: {} for host in placed},
            exit_code=exit_code if ended else None,
            signal=signal or None,
            failure=FAILURES.get(state_name),
        )

    def _times(self, row: Row) -> Iterator[datetime | None]:
        previous = None
        for column in _TIMES:
            at = _cell(row, column, lambda text: read_time(text, self._order))
            if at and not at.tzinfo:
                at = at.replace(tzinfo=self._zone)
                # The hour in which summer time ends comes twice, and a job's times never run backwards.
                at = at.replace(fold=1) if previous and at < previous <= at.replace(fold=1).astimezone(UTC) else at
            yield (at := bounded(at))
            previous = at or previous

    def _optional(self, row: Row, column: str, read: Callable[[str], T], otherwise: T) -> T:
        try:
            return _cell(row, column, read)
        except ValueError as error:
            self._add_problem(f"{error}; the job is read without it")
            return otherwise


def _cell(row: Row, column: str, read: Callable[[str], T]) -> T:
    text = row.get(column.lower(), "")
    try:
        return read(text)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{column} is {clip(text, 40)!r}; {error}") from None


def _lacks_owner(row: Row) -> bool:
    """sacct leaves these empty for a step."""
    owners = [row[column] for column in ("user", "partition") if column in row]
    return bool(owners) and not any(owners)


def _id_parts(text: str) -> tuple[str, str, str]:
    if text.endswith("+"):
        raise ValueError("sacct has cut it to fit its column; export with -P")
    if "E+" in text:
        raise ValueError("a spreadsheet has rounded it; open the column as text")
    if not (parts := _JOB_ID.fullmatch(text)):
        raise ValueError("that is not a job's id")
    return parts[1], parts[2], parts[3]


def _state_name(text: str) -> str:
    name = text.upper().partition(" ")[0].rstrip(".")
    if name.endswith("+"):
        # Cut to fit its column, as OUT_OF_ME+.
        fitting = [state for state in JOB_STATES if state.startswith(name[:-1])]
        name = fitting[0] if len(fitting) == 1 else name[:-1]
    if name not in JOB_STATES:
        raise ValueError("that is not one of Slurm's states")
    return name


def _hosts(text: str) -> tuple[str, ...]:
    return () if text in ("None assigned", "(null)") else expand(text)

"""Imports the output of `sacct --parsable2`."""

import csv
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo
from itertools import chain, islice
from typing import TextIO

from schedwatch.ingest.schedulers.feed.history import history_lines
from schedwatch.ingest.schedulers.slurm.records import FAILURES, JOB_STATES, count_tasks
from schedwatch.ingest.schedulers.slurm.text import parse_exit_status
from schedwatch.ingest.schedulers.slurm.tres import parse_request
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.hostlist import expand
from schedwatch.model.observation import ENDED, Job, Needs
from schedwatch.model.reasons import Reason
from schedwatch.model.words import clip, plural

EXPORT = "sacct -a -X -D -P -S START -o JobID,User,Partition,State,Submit,Eligible,Start,End,ExitCode,ReqTRES,NodeList"

_REQUIRED = {"jobid": "JobID", "state": "State", "end": "End"}
_WANTED = {"submit": "Submit", "start": "Start", "user": "User", "partition": "Partition", "nodelist": "NodeList"}
_ALIASES = {"jobidraw": "jobid", "alloctres": "reqtres", "ncpus": "reqcpus", "alloccpus": "reqcpus"}
_NO_TIME = ("", "unknown", "none", "n/a")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")
_JOB_ID = re.compile(r"(\d+)(?:_(\d+)|_\[(.+)\]|\+\d+)?(\.[\w+.]+)?")
_MAX_ROW_CHARACTERS = 2**20
_MAX_BAD_ROWS_AT_THE_START = 20
_CANNOT_SHOW = (
    "Accounting history has no nodes, capacities or pending reasons. So it cannot show worker_health, "
    "util_skew or overcommit, nor why a job waited, and a wait on its owner's own quota counts as a stall."
)

Row = dict[str, str]


def import_sacct(
    text: TextIO, columns: list[str], zone: tzinfo, complain: Callable[[str], None]
) -> tuple[Iterator[bytes], list[str]]:
    jobs, steps, bad_rows = [], 0, 0
    table = Table(text, columns)
    for values in table.rows():
        try:
            row = table.named(values)
            if job := _job(row, zone):
                jobs.append((row.get("cluster", ""), job))
            else:
                steps += 1
        except (ValueError, OverflowError) as error:
            complain(f"line {table.line_number}: {error}")
            if not jobs and (bad_rows := bad_rows + 1) >= _MAX_BAD_ROWS_AT_THE_START:
                break
    if not jobs:
        raise SchedwatchError(f"the file holds no job that can be read; export it with: {EXPORT}")
    notes = [f"Read {plural(len(jobs), 'job')}, with times in {zone}, and left out {plural(steps, 'job step')}."]
    if absent := [name for key, name in _WANTED.items() if key not in table.columns]:
        notes.append(f"The file has no column {', '.join(absent)}, so notices will say less.")
    return history_lines(jobs), [*notes, _CANNOT_SHOW]


class Table:
    def __init__(self, text: TextIO, columns: list[str]) -> None:
        self.line_number = 0
        self._lines: Iterator[str] = self._numbered(text)
        first = next(self._lines, "")
        # A title or one of sacct's warnings may stand above the header.
        for line in chain([first], () if columns else islice(self._lines, _MAX_BAD_ROWS_AT_THE_START)):
            # sacct has --delimiter, and spreadsheets have their own.
            self._delimiter = "|" if "|" in line else max("\t;,", key=line.count)
            self._header = self._split(line)
            if has_header := bool({"jobid", "jobidraw"} & set(map(_key, self._header))):
                break
        if not has_header:
            if not columns:
                raise SchedwatchError(f"it has no header with JobID; give --columns, or export with: {EXPORT}")
            self._lines, self._header = chain([first] if first else [], self._lines), []
        self.columns = [_key(name) for name in (self._header if has_header else columns)]
        # `sacct --parsable` ends each line with a separator.
        self._ends_with_separator = not self.columns[-1]
        while self.columns and not self.columns[-1]:
            self.columns.pop()
        for alias, key in _ALIASES.items():
            if alias in self.columns and key not in self.columns:
                self.columns[self.columns.index(alias)] = key
        if missing := [name for key, name in _REQUIRED.items() if key not in self.columns]:
            raise SchedwatchError(f"there is no column {', '.join(missing)}; export with: {EXPORT}")

    def _numbered(self, text: TextIO) -> Iterator[str]:
        while line := text.readline(_MAX_ROW_CHARACTERS):
            self.line_number += 1
            if len(line) == _MAX_ROW_CHARACTERS:
                raise SchedwatchError(f"line {self.line_number} is longer than 1 MiB, which is the limit")
            if line.strip(" \t\n|;,"):
                yield line.rstrip("\n")

    def _split(self, line: str) -> list[str]:
        # sacct never quotes, so a quote is part of a name unless a spreadsheet has been at the file.
        if self._delimiter == "|" and not line.startswith('"'):
            return line.split("|")
        return next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True), [])

    def rows(self) -> Iterator[list[str]]:
        # Exports that were joined with cat repeat their header.
        return (values for line in self._lines if (values := self._split(line)) != self._header)

    def named(self, values: list[str]) -> Row:
        if self._ends_with_separator and not values[-1] and len(values) > len(self.columns):
            values.pop()
        extra = len(values) - len(self.columns)
        if extra > 0 and not "".join(values[-extra:]).strip():
            del values[-extra:]
        elif extra > 0 and "jobname" in self.columns:
            place = self.columns.index("jobname")
            values[place : place + extra + 1] = [self._delimiter.join(values[place : place + extra + 1])]
        if len(values) != len(self.columns):
            raise ValueError(f"it has {plural(len(values), 'field')}, and there are {len(self.columns)} columns")
        return dict(zip(self.columns, map(str.strip, values), strict=True))


def _key(column: str) -> str:
    return re.sub(r"%.*|[\s_]", "", column).lower()


def _time(row: Row, column: str, zone: tzinfo) -> datetime | None:
    text = row.get(column.lower(), "")
    if text.lower() in _NO_TIME:
        return None
    if text.isdigit() and len(text) in (9, 10):
        return datetime.fromtimestamp(int(text), UTC)
    if not _TIME.fullmatch(text):
        raise ValueError(f"{column} is {clip(text, 40)!r}; export with SLURM_TIME_FORMAT unset or %s")
    at = datetime.fromisoformat(text)
    if at.year < 1971:
        return None
    return (at if at.tzinfo else at.replace(tzinfo=zone)).astimezone(UTC)


def _count(row: Row, column: str) -> int:
    text = row.get(column.lower()) or "0"
    if not (match := re.fullmatch(r"(\d{1,9})(?:\.00?)?(K?)", text)):
        raise ValueError(f"{column} is {clip(text, 40)!r}, not a whole number")
    return int(match[1]) * (1024 if match[2] else 1)


def _job(row: Row, zone: tzinfo) -> Job | None:
    """None for a job step."""
    if not (job_id := _JOB_ID.fullmatch(row["jobid"])):
        raise ValueError(f"JobID is {clip(row['jobid'], 40)!r}, not a job's id")
    array, task, tasks, step = job_id.groups()
    if step:
        return None
    state_name = row["state"].upper().partition(" ")[0].rstrip("+")
    if (state := JOB_STATES.get(state_name)) is None:
        raise ValueError(f"State is {clip(row['state'], 40)!r}, which is not one of Slurm's")
    submitted, eligible, started, ended = (_time(row, name, zone) for name in ("Submit", "Eligible", "Start", "End"))
    if state in ENDED and not ended:
        raise ValueError(f"job {row['jobid']} is {state_name}, but has no End")
    if ended and state not in ENDED:
        # Requeued or resized: this run of it is over.
        state = "preempted"
    hosts = row.get("nodelist", "")
    placed = () if hosts in ("None assigned", "(null)") or not started else expand(hosts)
    nodes = _count(row, "NNodes") or 1
    request = parse_request(row.get("reqtres", ""), "", "", "", "", nodes, 1, 1)
    exit_code, signal = _exit_status(row)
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
        request=request or ({"cpu": cpus} if (cpus := _count(row, "ReqCPUS")) else {}),
        needs=Needs(nodes=nodes, may_spread=True),
        reason=Reason("held", "never eligible", inferred=True) if "eligible" in row and not eligible else None,
        placement={host: {} for host in placed},
        exit_code=exit_code if ended else None,
        signal=signal or None,
        failure=FAILURES.get(state_name),
    )


def _exit_status(row: Row) -> tuple[int, int]:
    text = row.get("exitcode") or "0:0"
    if not re.fullmatch(r"\d{1,3}:\d{1,3}", text):
        raise ValueError(f"ExitCode is {clip(text, 40)!r}, not CODE:SIGNAL")
    return parse_exit_status(text)

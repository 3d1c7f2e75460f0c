"""How a job has ended. IBM's LSF names the cause; volclava and OpenLava give only an exit code."""

import re
from signal import SIGINT
from typing import NamedTuple

from schedwatch.model.observation import Failure, JobState

_CAUSES: dict[str, tuple[JobState, Failure | None]] = {
    **dict.fromkeys(("OWNER", "FORCE_OWNER", "ADMIN", "FORCE_ADMIN", "BUCKET_KILL"), ("cancelled", None)),
    **dict.fromkeys(("REQUEUE_OWNER", "REQUEUE_ADMIN", "ORPHAN_SYSTEM", "CHKPNT", "MC_RECALL"), ("cancelled", None)),
    **dict.fromkeys(("RUNLIMIT", "CPULIMIT", "DEADLINE", "WINDOW"), ("timed_out", None)),
    **dict.fromkeys(("PREEMPT", "LOAD"), ("preempted", None)),
    **dict.fromkeys(("MEMLIMIT", "SWAP"), ("failed", "out_of_memory")),
    **dict.fromkeys(("ZOMBIE", "REMOVE_HUNG_JOB"), ("failed", "node_failure")),
}
_CAUSE, _STATUS = re.compile(r"\bTERM_([A-Z_]+)"), re.compile(r"with exit code (\d{1,3})|by signal (\d{1,3})")
# A job's shell exits with this plus the number of the signal that ended the job.
_SIGNALLED, _LAST_SIGNAL = 128, 64
# What LSF sends at a job's time limit, by its number on Linux.
_SIGUSR2 = 12


class Exit(NamedTuple):
    state: JobState
    code: int | None = None
    signal: int | None = None
    failure: Failure | None = None


def parse_exit(said: str, ran_seconds: float | None, limit_seconds: int | None) -> Exit:
    """Of a job whose status is EXIT. `ran_seconds` is None if it never started."""
    code = signal = None
    if status := _STATUS.search(said):
        code, signal = (int(each) if each else None for each in status.groups())
    if code and _SIGNALLED < code <= _SIGNALLED + _LAST_SIGNAL:
        signal = code - _SIGNALLED
    if cause := _CAUSE.search(said):
        state, failure = _CAUSES.get(cause[1], ("failed", None))
        return Exit(state, code, signal, failure)
    if ran_seconds is None:
        return Exit("cancelled", code, signal)
    if signal and limit_seconds and (signal == _SIGUSR2 or ran_seconds >= limit_seconds):
        return Exit("timed_out", code, signal)
    # It is the first that bkill sends.
    return Exit("cancelled" if signal == SIGINT else "failed", code, signal)

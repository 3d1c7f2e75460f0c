"""What `bhosts -l` prints. Unlike the short list, it has comments, and never shows a group in place of its hosts."""

import re
from functools import lru_cache
from typing import NamedTuple

from schedwatch.model.observation import DEAD, NodeState
from schedwatch.schedulers.commands import cut_short, unknown_output
from schedwatch.schedulers.lsf import cells
from schedwatch.schedulers.records import UNREADABLE, Refusals, node_name, unless_all_failed

# The state, and a reason for a host that has no comment. One that is up takes jobs only if it is "ok".
_STATES: dict[str, tuple[NodeState, str]] = {
    **dict.fromkeys(("ok", "closed_full", "closed_excl", "closed_cu_excl", "closed_busy"), ("up", "")),
    **dict.fromkeys(("closed_wind", "closed_ego", "closed_rc"), ("up", "")),
    "closed_adm": ("drained", ""),
    "closed_lock": ("drained", "closed_Lock: its LIM is locked"),
    "closed_lockm": ("drained", "closed_LockM: the master has locked its LIM"),
    "closed_lim": ("unresponsive", "closed_LIM: its LIM does not answer"),
    "unreach": ("unresponsive", "unreach: its sbatchd does not answer"),
    "unavail": ("down", "unavail: neither its LIM nor its sbatchd answers"),
    "unlicensed": ("down", "unlicensed"),
    "closed_power": ("powered_off", ""),
}
# A name, a line of titles and one of figures, and the eleventh figure of the load, which is the free memory.
_HOST = re.compile(rb" *(\S+) *\n(STATUS.*)\n(.*)\n(?:\s*CURRENT LOAD.*\n.*\n *Total(?: +\S+){10} +\*?(\S+))?")
_COMMENT = re.compile(rb"ADMIN ACTION COMMENTS?: *(.*)")
# Free memory may be printed as 10G when it is 9.5.
_LEAST_SHARE, _SIGNIFICANT_BITS = 0.95, 4


class Host(NamedTuple):
    """Its figures are in slots, and a limit of None is no limit."""

    name: str
    state: NodeState
    reason: str
    takes_jobs: bool
    slots: int | None
    slots_per_user: int | None
    # By running and suspended jobs, and for waiting ones.
    used: int
    reserved: int
    # What LSF counts as free, rounded down.
    free_memory: int

    @property
    def is_dead(self) -> bool:
        return self.state in DEAD


@lru_cache(maxsize=4096)
def _free_memory(cell: bytes | None) -> int:
    """Roughly, or every host would be new at every poll."""
    free = int((cells.size((cell or b"").decode(errors="replace")) or 0) * _LEAST_SHARE)
    dropped = max(free.bit_length() - _SIGNIFICANT_BITS, 0)
    return free >> dropped << dropped


def _host(name: bytes, titles: bytes, figures: bytes, free_memory: int, comment: bytes) -> Host:
    row = dict(zip(titles.decode().split(), figures.decode().split(), strict=False))
    slots, reserved, status = cells.limit(row, "MAX"), cells.count(row, "RSV"), row["STATUS"]
    used = max(cells.count(row, "NJOBS") - reserved, 0)
    # The slots of a job that is preempted are given to another.
    suspended = cells.count(row, "SSUSP") + cells.count(row, "USUSP")
    used = used if slots is None else max(min(used, slots), used - suspended)
    state, reason = _STATES.get(status.lower(), ("unknown", status[:40]))
    if state == "drained":
        # A master has no slots, and is often closed as well.
        state = "draining" if used else "up" if slots == 0 else state
    said = re.sub(r'^"(.*)"$', r"\1", comment.decode(errors="replace").strip())
    # A comment may be left from when the host was opened, so it is not why the host is dead.
    said = f"{reason}; last comment: {said}" if said and state in DEAD else said
    reason = "" if state == "up" else said or reason
    takes_jobs = state != "up" or status == "ok"
    per_user = cells.limit(row, "JL/U")
    return Host(node_name(name.decode()), state, reason, takes_jobs, slots, per_user, used, reserved, free_memory)


class HostList:
    """A host that has not changed is the very same object as at the last poll."""

    def __init__(self) -> None:
        self._known: dict[object, Host] = {}

    def read(self, output: bytes, refusals: Refusals) -> dict[str, Host]:
        if not (blocks := (b"\n" + output).split(b"\nHOST ")[1:]):
            raise unknown_output("LSF", "bhosts -l", output)
        if not output.endswith(b"\n") and b"loadStop" not in blocks[-1]:
            raise cut_short("bhosts -l")
        before, known, problem = self._known, dict[object, Host](), ""
        for position, block in enumerate(blocks, 1):
            try:
                if not (match := _HOST.match(block)):
                    raise ValueError(f"{block.strip()[:40].decode(errors='replace')!r} has no line of figures")
                comment = _COMMENT.search(block) if b"ADMIN ACTION" in block else None
                row = match[1], match[2], match[3], _free_memory(match[4]), comment[1] if comment else b""
                known[row] = before.get(row) or _host(*row)
            except UNREADABLE as error:
                problem = refusals.refuse("host", position, error)
        self._known = unless_all_failed("host", known, problem)
        return {host.name: host for host in known.values()}

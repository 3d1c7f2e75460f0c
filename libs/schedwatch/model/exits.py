"""How the jobs that have lately ended have fared."""

from typing import Literal

from schedwatch.model.records import Record

BurstCause = Literal["node", "user", "array", "exit_code", "cluster", "cannot_tell"]
# Failed on black holes, lost with their nodes, one user's own, or none of these.
PartKind = Literal["black_hole", "lost", "one_user", "other"]


class Attribution(Record, frozen=True, kw_only=True):
    """What a burst of failed jobs is put down to."""

    cause: BurstCause
    # The nodes, user, array or exit status that is blamed.
    culprit: str = ""
    why: str


class Exits(Record, frozen=True, kw_only=True):
    """Jobs that ended within the window, or a part of them."""

    window_seconds: int
    ended: int
    failed: int
    users: int = 0
    most_of_one_user: int = 0
    by_status: dict[str, int] = {}
    # Failures by fixed slices of time, so that overlapping windows can be added up.
    slices: dict[int, int] = {}
    latest: tuple[str, ...] = ()
    hash: str = ""
    attribution: Attribution | None = None
    # The failures divided by what is behind them, so that one trouble cannot hide another.
    parts: tuple["Exits", ...] = ()
    # Of a part: its kind, the user with the most failures, and the nodes that are blamed, as a folded host list.
    kind: PartKind = "other"
    user: str = ""
    nodes: str = ""

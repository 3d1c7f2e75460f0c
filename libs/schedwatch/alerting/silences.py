"""Silences hold notices back. They change nothing in detect, so nothing is lost when they end."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from schedwatch.model.hostlist import expand
from schedwatch.model.notice import Notice


class Silence(Struct, frozen=True, kw_only=True):
    """It matches a notice that agrees with every field that is set."""

    id: str
    cluster: str = ""
    scenario: str = ""
    queue: str = ""
    nodes: str = ""
    created_at: datetime
    ends_at: datetime
    comment: str
    by: str = ""

    def matches(self, notice: Notice) -> bool:
        pairs = ((self.cluster, notice.cluster), (self.scenario, notice.scenario), (self.queue, notice.scope))
        return all(wanted in ("", actual) for wanted, actual in pairs)


def holds(silences: Sequence[Silence], notice: Notice) -> bool:
    """Silencing a rack must not hide a failure elsewhere, so node silences have to cover every node that is news."""
    matching = [silence for silence in silences if silence.matches(notice)]
    if any(not silence.nodes for silence in matching):
        return True
    named = set(expand(notice.new_nodes or notice.nodes)) if matching else set()
    return bool(named) and named <= {name for silence in matching for name in expand(silence.nodes)}

"""Silences hold notices back. Detect goes on tracking the incidents, so nothing is lost when they end."""

from collections.abc import Collection, Sequence
from datetime import datetime

from msgspec import Struct

from schedwatch.model.hostlist import expand
from schedwatch.model.notice import Notice


class Silence(Struct, frozen=True, kw_only=True):
    """Holds back, for a time, the notices that agree with every field that is set."""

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
        pairs = ((self.cluster, notice.cluster), (self.scenario, notice.scenario), (self.queue, notice.queue))
        return all(wanted in ("", actual) for wanted, actual in pairs)


def is_silenced(silences: Sequence[Silence], notice: Notice, untold_nodes: Collection[str]) -> bool:
    """Silencing a rack must not hide a failure elsewhere, so node silences have to cover every node that is news."""
    matching = [silence for silence in silences if silence.matches(notice)]
    if any(not silence.nodes for silence in matching):
        return True
    # A list that was cut may have had others.
    if not matching or not untold_nodes or notice.truncated:
        return False
    return {name for silence in matching for name in expand(silence.nodes)}.issuperset(untold_nodes)

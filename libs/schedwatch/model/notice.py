from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from schedwatch.model.severity import Severity

NoticeKind = Literal["opened", "updated", "reminder", "resolved"]


class Notice(Struct, frozen=True, kw_only=True):
    """One thing worth telling about one incident. This is also a webhook's body."""

    version: int = 1
    id: str
    incident: str
    ordinal: int
    kind: NoticeKind
    # Why it was sent, such as threshold_met, news or severity_rose.
    reason: str
    at: datetime
    opened_at: datetime
    cluster: str
    scenario: str
    scope: str
    severity: Severity
    # Nodes or tasks. A resolve gives the peak.
    count: int
    summary: str
    details: tuple[str, ...] = ()
    evidence: dict[str, Any] = {}
    # Folded host lists: all the nodes of the incident, and those named for the first time.
    nodes: str = ""
    new_nodes: str = ""
    replayed: bool = False
    # Its page on the dashboard. Only a webhook's body has it, and only if public_url is set.
    url: str = ""

    @property
    def alert_key(self) -> str:
        """What pagers know the incident by. A replay must not resolve the real one."""
        return f"replay-{self.incident}" if self.replayed else self.incident

    @property
    def headline(self) -> str:
        return f"{'[replay] ' if self.replayed else ''}{self.cluster}: {self.summary}"

    @property
    def label(self) -> str:
        return "RESOLVED" if self.kind == "resolved" else self.severity.upper()

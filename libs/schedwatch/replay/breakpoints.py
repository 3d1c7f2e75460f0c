from dataclasses import dataclass
from typing import get_args

from schedwatch.alerting import SCENARIOS
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.hostlist import expand
from schedwatch.model.notice import NoticeKind
from schedwatch.model.severity import RANK
from schedwatch.replay.changes import EventKind
from schedwatch.replay.timeline import LineResult

# What each kind of breakpoint can name. Empty: anything.
TARGETS: dict[str, tuple[str, ...]] = {
    "job": (),
    "node": (),
    "event": get_args(EventKind),
    "scenario": tuple(SCENARIOS),
    "notice": ("", *get_args(NoticeKind), *RANK, *SCENARIOS),
}
USAGE = "break job ID | node NAME | event KIND | scenario NAME | notice [KIND|SEVERITY|SCENARIO]"


@dataclass(frozen=True)
class Breakpoint:
    """A condition on which the debugger stops."""

    on: str
    target: str

    @classmethod
    def parse(cls, text: str) -> "Breakpoint":
        on, _, target = text.partition(" ")
        on, target = "node" if on == "worker" else on, target.strip()
        if on not in TARGETS and not target:
            on, target = next((kind for kind in ("scenario", "event") if on in TARGETS[kind]), ""), on
        if on not in TARGETS or not (target or TARGETS[on]):
            raise SchedwatchError(f"write: {USAGE}")
        if TARGETS[on] and target not in TARGETS[on]:
            raise SchedwatchError(f"break {on} takes one of: {', '.join(filter(None, TARGETS[on]))}")
        return cls(on, target)

    def __str__(self) -> str:
        return f"{self.on} {self.target}".strip()

    def hits(self, result: LineResult) -> bool:
        target, events = self.target, result.events
        match self.on:
            case "job":
                return any(target in event.jobs for event in events)
            case "node":
                notified = (expand(notice.new_nodes) for notice in result.notices)
                return any(target in names for names in (*(event.nodes for event in events), *notified))
            case "event":
                return any(event.kind == target for event in events)
            case "scenario":
                return target in result.active_scenarios
        return any(target in ("", notice.kind, notice.severity, notice.scenario) for notice in result.notices)

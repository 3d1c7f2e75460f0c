"""The geometry of the node map and the trend lines."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import ceil

from schedwatch.model import words
from schedwatch.model.observation import UNHEALTHY
from schedwatch.query import NodeFills
from schedwatch.state import TREND_SPAN, TREND_STEP, TrendPoint

_MAX_CELLS = 1500
_SHADES = 4
# A cell that stands for several nodes takes the first of these that any of them has.
_TONES = ("bad", "over", "held", "up", "off")
WIDTH, HEIGHT = 288, 48


@dataclass(frozen=True, slots=True)
class Cell:
    node: str
    tone: str
    title: str


def node_map(groups: Iterable[NodeFills]) -> tuple[list[Cell], int]:
    """The cells, and how many nodes each stands for."""
    rows = []
    for each in groups:
        tone = "bad" if each.state in UNHEALTHY else {"up": "up", "powered_off": "off"}.get(each.state, "held")
        for node, share in zip(each.nodes, each.shares, strict=True):
            rank = _TONES.index("over" if tone == "up" and share > each.full else tone)
            rows.append((len(node.name), node.name, rank, min(share, 9.99), each.state))
    rows.sort()
    size, cells = max(1, ceil(len(rows) / _MAX_CELLS)), []
    for start in range(0, len(rows), size):
        group = rows[start : start + size]
        _, name, rank, _, state = min(group, key=lambda row: row[2])
        share = sum(row[3] for row in group) / len(group)
        tone = f"u{min(ceil(share * _SHADES), _SHADES)}" if _TONES[rank] == "up" else _TONES[rank]
        others = f" and {len(group) - 1} more" if size > 1 else ""
        cells.append(Cell(name, tone, f"{name}{others}: {state}, {share:.0%}"))
    return cells, size


@dataclass(frozen=True)
class TrendLine:
    title: str
    latest: str
    peak: str
    path: str


def trend_lines(points: Sequence[TrendPoint]) -> tuple[list[TrendLine], timedelta]:
    """The lines, and the time that they span: a day, once there is that much."""
    end = points[-1].at
    span = min(TREND_SPAN, max(end - points[0].at, timedelta(hours=1)))

    def line(title: str, values: Sequence[float], *, share: bool = False) -> TrendLine:
        top, steps, previous = max(*values, 1), [], None
        for point, figure in zip(points, values, strict=True):
            x, y = WIDTH * (1 - (end - point.at) / span), HEIGHT * (1 - figure / top)
            # A gap in the data is a gap in the line.
            joined = previous is not None and point.at - previous < 2 * TREND_STEP
            steps.append(f"L{x:.0f} {y:.0f}" if joined else f"M{x:.0f} {y:.0f}h0")
            previous = point.at
        show: Callable[[float], str] = "{:.0%}".format if share else words.number
        return TrendLine(title, show(values[-1]), show(max(values)), "".join(steps))

    return [
        line("Unhealthy nodes", [point.unhealthy for point in points]),
        line("Pending jobs", [point.pending for point in points]),
        line("Stalled jobs", [point.stalled for point in points]),
        *(line(f"{name} in use", [each.used.get(name, 0) for each in points], share=True) for name in points[-1].used),
    ], span

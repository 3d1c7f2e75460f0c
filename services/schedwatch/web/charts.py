"""The geometry of the node map and the trend lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from math import ceil

from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.node_index import SLACK
from schedwatch.model import words
from schedwatch.model.observation import UNHEALTHY
from schedwatch.state.snapshots import TREND_SPAN, TREND_STEP, TrendPoint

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


def node_map(analysis: Analysis) -> tuple[list[Cell], int]:
    """The cells, and how many nodes each stands for."""
    rows = []
    for pool in analysis.pools.all:
        state, capacity = pool.kind.state, pool.kind.capacity
        tone = "bad" if state in UNHEALTHY else {"up": "up", "powered_off": "off"}.get(state, "held")
        shares = [[used / (capacity[name] or SLACK) for used in column] for name, column in pool.taken.items()]
        fullest = map(max, zip(*shares, strict=True)) if shares else [0] * len(pool.nodes)
        for node, share in zip(pool.nodes, fullest, strict=True):
            rank = _TONES.index("over" if tone == "up" and share > 1 + SLACK else tone)
            rows.append((len(node.name), node.name, rank, min(share, 9.99), state))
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

    def line(title: str, value: Callable[[TrendPoint], float], *, share: bool = False) -> TrendLine:
        values = list(map(value, points))
        top, steps, previous = max(*values, 1), [], None
        for point, figure in zip(points, values, strict=True):
            x, y = WIDTH * (1 - (end - point.at) / span), HEIGHT * (1 - figure / top)
            # A gap in the data is a gap in the line.
            joined = previous is not None and point.at - previous < 2 * TREND_STEP
            steps.append(f"L{x:.0f} {y:.0f}" if joined else f"M{x:.0f} {y:.0f}h0")
            previous = point.at
        show: Callable[[float], str] = "{:.0%}".format if share else words.number
        return TrendLine(title, show(values[-1]), show(max(values)), "".join(steps))

    def use_of(resource: str) -> Callable[[TrendPoint], float]:
        return lambda point: point.used.get(resource, 0)

    return [
        line("Unhealthy nodes", lambda point: point.unhealthy),
        line("Pending jobs", lambda point: point.pending),
        line("Stalled jobs", lambda point: point.stalled),
        *(line(f"{resource} in use", use_of(resource), share=True) for resource in points[-1].used),
    ], span

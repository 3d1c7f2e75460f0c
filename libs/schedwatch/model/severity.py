from collections.abc import Iterable
from typing import Literal

Severity = Literal["info", "warning", "critical"]

RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


def worst(severities: Iterable[Severity]) -> Severity:
    return max(severities, key=RANK.__getitem__, default="info")

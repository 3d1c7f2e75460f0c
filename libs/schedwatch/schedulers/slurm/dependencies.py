"""What a job still depends on, from the text that squeue and slurmrestd both give."""

import re
from sys import intern

from schedwatch.model.observation import Dependency

# `12_*` is all of array 12, and `+10` is a delay in minutes.
_ITEM = re.compile(
    r"(?P<condition>[a-z]{1,30})"
    r"(?::(?P<job>[0-9]{1,10}(?:_[0-9]{1,10})?)(?:_\*)?(?P<delay>\+[0-9]{1,10})?)?"
    r"\((?P<state>[a-z]{1,30})\)"
)


def parse_dependencies(text: str) -> tuple[tuple[Dependency, ...], bool]:
    """Also says whether one of them is enough. It never raises, since users write this text.

    What cannot be read, such as an item that is cut short, becomes a dependency with no job and no condition.
    """
    if text in ("", "(null)"):
        return (), False
    found: dict[Dependency, None] = {}
    for item in re.split(r"[,?]", text):
        if not (match := _ITEM.fullmatch(item)):
            found[Dependency()] = None
        elif match["state"] != "fulfilled":
            condition = match["condition"] + match["delay"] if match["delay"] else intern(match["condition"])
            found[Dependency(job=match["job"] or "", condition=condition, failed=match["state"] == "failed")] = None
    return tuple(found), "?" in text

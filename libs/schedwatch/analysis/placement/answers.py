"""Whether a request fits in a room, and what that says of other sizes and of later polls."""

from collections.abc import Callable
from operator import ge, le
from typing import NamedTuple

from schedwatch.model.records import Amount, Resources

# A request's amounts, in the order of their names.
Size = tuple[Amount, ...]
# The first sizes to be tried are the extremes, which settle the most.
_MOST_SETTLED = 6


class Answer(NamedTuple):
    """With neither `on` nor `unless_changed_has`, it holds only for this poll."""

    fits: bool
    # It fits for as long as these nodes do not change.
    on: tuple[int, ...] | None = None
    # It does not, unless a node changes that has or had this much free.
    unless_changed_has: Resources | None = None


class Settled:
    """What is known of one kind of job in one room. A size that fits settles all smaller ones, and the reverse."""

    def __init__(self) -> None:
        self._fitting: list[tuple[Size, Answer]] = []
        self._too_large: list[tuple[Size, Answer]] = []

    def answer(self, size: Size, test: Callable[[], Answer]) -> Answer:
        for known, answer in self._fitting:
            if all(map(le, size, known)):
                return answer
        for known, answer in self._too_large:
            if all(map(ge, size, known)):
                return answer
        if len(alike := self._fitting if (answer := test()).fits else self._too_large) < _MOST_SETTLED:
            alike.append((size, answer))
        return answer

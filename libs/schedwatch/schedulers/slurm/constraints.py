"""A job's --constraint, as the features that its nodes need."""

import re
from functools import lru_cache
from itertools import product
from typing import NamedTuple

Options = tuple[tuple[str, ...], ...]

_MOST_OPTIONS = 64
_TERM = re.compile(r"([&|]?)(?:\(([^()\[\]]+)\)|\[([^\[\]]+)\]|([^&|()\[\]]+))")


class Constraint(NamedTuple):
    """A node qualifies if it has all the features of one option."""

    options: Options
    # All the job's nodes must match the same option.
    same: bool


@lru_cache(maxsize=4096)
def parse_constraint(text: str) -> Constraint | None:
    """None for one that counts nodes, such as `[a*2&b*4]`, or that is too involved."""
    try:
        options = _options(text.replace(",", "&")) if text else ()
    except ValueError:
        return None
    # Beside a bracket, a plain "or" would let nodes differ in one feature and not in another.
    mixed = "[" in text and "|" in re.sub(r"\[.*\]", "", text)
    return None if "*" in text or mixed else Constraint(options, same="[" in text and len(options) > 1)


def _options(text: str) -> Options:
    """Slurm reads from left to right: "and" binds no more tightly than "or"."""
    options: Options = ((),)
    position = 0
    while position < len(text):
        if not (term := _TERM.match(text, position)) or bool(term[1]) != bool(position):
            raise ValueError("not a constraint")
        others = ((term[4],),) if term[4] else _options(term[2] or term[3])
        options = options + others if term[1] == "|" else tuple(a + b for a, b in product(options, others))
        if len(options) > _MOST_OPTIONS:
            raise ValueError("too many options")
        position = term.end()
    return options

"""Which hosts a job's `select[...]` may leave it."""

import re
from typing import NamedTuple

from schedwatch.schedulers.lsf import cells
from schedwatch.schedulers.lsf.host_sets import HostSets

_TOKEN = re.compile(r"&&|\|\||[()]|!(?!=)|(?:!=|[^&|()!])+|.")
_DEFINED = re.compile(r"\bdefined ?\( ?(\w+) ?\)")
_COMPARISON = re.compile(r"""(\w+) ?(==|=|!=|>=|>) ?["']?([\w.-]+)["']?""")
_SIZES = {"ncpus": "cpus", "maxmem": "memory", "mem": "memory"}
_DEEPEST = 50


class Selection(NamedTuple):
    """No other host can meet it. If it is `exact`, all of these do."""

    hosts: int
    exact: bool = True
    # Boolean resources that each of them must have.
    features: frozenset[str] = frozenset()


def select(text: str, sets: HostSets, memory_unit: int) -> Selection:
    tokens = [token.strip() for token in _TOKEN.findall(_DEFINED.sub(r"\1", text)) if token.strip()]
    try:
        return _Parser(tokens, sets, memory_unit).whole() if tokens else Selection(sets.all)
    except (ValueError, IndexError):
        return Selection(sets.all, exact=False)


class _Parser:
    def __init__(self, tokens: list[str], sets: HostSets, memory_unit: int) -> None:
        self._left, self._sets, self._memory_unit = tokens[::-1], sets, memory_unit
        self._unknown = Selection(sets.all, exact=False)

    def whole(self) -> Selection:
        found = self._either(0)
        if self._left:
            raise ValueError(self._left[-1])
        return found

    def _takes(self, token: str) -> bool:
        return self._left[-1:] == [token] and bool(self._left.pop())

    def _either(self, depth: int) -> Selection:
        found = self._both(depth)
        while self._takes("||"):
            other = self._both(depth)
            found = Selection(found.hosts | other.hosts, found.exact and other.exact, found.features & other.features)
        return found

    def _both(self, depth: int) -> Selection:
        found = self._one(depth)
        while self._takes("&&"):
            other = self._one(depth)
            found = Selection(found.hosts & other.hosts, found.exact and other.exact, found.features | other.features)
        return found

    def _one(self, depth: int) -> Selection:
        if depth > _DEEPEST:
            raise ValueError("too deep")
        if self._takes("!"):
            return self._opposite(self._one(depth + 1))
        if not self._takes("("):
            return self._term(self._left.pop())
        found = self._either(depth + 1)
        if not self._takes(")"):
            raise ValueError("not closed")
        return found

    def _opposite(self, found: Selection) -> Selection:
        return Selection(self._sets.all & ~found.hosts) if found.exact else self._unknown

    def _term(self, term: str) -> Selection:
        """A name that no host has may be a resource that is counted, and not a boolean one."""
        if term in self._sets.with_feature:
            return Selection(self._sets.with_feature[term], features=frozenset([term]))
        if not (match := _COMPARISON.fullmatch(term)):
            return self._unknown
        name, operator, value = match.groups()
        if operator.startswith(">"):
            return self._larger(name, value)
        return self._opposite(self._equal(name, value)) if operator == "!=" else self._equal(name, value)

    def _larger(self, name: str, value: str) -> Selection:
        """It is never exact: a size is printed rounded, and free memory is less than all."""
        field = _SIZES.get(name)
        if not field or (least := cells.size(value, self._memory_unit if field == "memory" else 1)) is None:
            return self._unknown
        return Selection(self._sets.with_at_least(field, least * 0.95) | self._sets.unsized[field], exact=False)

    def _equal(self, name: str, value: str) -> Selection:
        sets = self._sets
        if name in sets.with_feature and value in ("0", "1"):
            return self._term(name) if value == "1" else self._opposite(self._term(name))
        if name == "hname" and (hosts := sets.of([value])):
            return Selection(hosts)
        if (kinds := sets.of_kind.get(name)) is None:
            return self._unknown
        if value in ("any", "local"):
            return Selection(sets.all, exact=value == "any" or len(kinds.keys() - {""}) == 1)
        return Selection(kinds[value] | kinds.get("", 0), exact="" not in kinds) if value in kinds else self._unknown

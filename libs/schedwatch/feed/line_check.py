from itertools import chain, repeat
from sys import intern
from typing import Any

from schedwatch.feed import records
from schedwatch.feed.format import Line, digest_of
from schedwatch.model.observation import Job


class LineCheck:
    """Finds what is wrong with a line's records, as far as that shows without the lines before it. For one sender."""

    def __init__(self) -> None:
        # By digest, the notes on each good record of the last full line.
        self._good: dict[records.Kind, dict[int, tuple[str, ...] | None]] = {}

    def refusals(self, line: Line, notes: list[str]) -> list[str]:
        records.read_recorded(line)
        problems = []
        for collection, kind in records.KINDS.items():
            given = getattr(line, collection)
            digests = list(map(digest_of, given))
            noted, refused = list(map(self._good.get(kind, {}).get, digests)), []
            for position in [position for position, own in enumerate(noted) if own is None]:
                key, own = "", list[str]()
                try:
                    key, patch = records.read_patch(kind, given[position], own)
                    old: Any = Job(id=key, state="pending") if kind is Job and not line.full else None
                    records.merge(kind, old, patch, own)  # type: ignore[type-var]
                except ValueError as error:
                    problems.append(records.describe_refusal(kind, key, position + 1, error))
                    refused.append(digests[position])
                noted[position] = tuple(map(intern, own))
            notes += chain.from_iterable(filter(None, noted))
            if line.full:
                self._good[kind] = dict(chain(zip(digests, noted, strict=True), zip(refused, repeat(None))))
        try:
            records.read_reservations(line.reservations or [], notes)
        except ValueError as error:
            problems.append(str(error))
        return problems

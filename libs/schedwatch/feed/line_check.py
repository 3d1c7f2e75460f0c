from typing import Any

from schedwatch.feed import records
from schedwatch.feed.format import Line, digest_of
from schedwatch.model.observation import Job


class LineCheck:
    """Finds what is wrong with a line's records, as far as that shows without the lines before it. For one sender."""

    def __init__(self) -> None:
        # By digest, the notes on each good record of the last full line.
        self._good: dict[records.Kind, dict[int, tuple[str, ...]]] = {}

    def refusals(self, line: Line, notes: list[str]) -> list[str]:
        records.read_recorded(line)
        problems = []
        for collection, kind in records.KINDS.items():
            known, good, given = self._good.get(kind, {}), {}, getattr(line, collection)
            for position, digest in enumerate(map(digest_of, given)):
                if (own := known.get(digest)) is None:
                    key, noted = "", list[str]()
                    try:
                        key, patch = records.read_patch(kind, given[position], noted)
                        old: Any = Job(id=key, state="pending") if kind is Job and not line.full else None
                        records.merge(kind, old, patch, noted)  # type: ignore[type-var]
                    except ValueError as error:
                        problems.append(records.describe_refusal(kind, key, position + 1, error))
                        notes += noted
                        continue
                    own = tuple(noted)
                good[digest] = own
                notes += own
            if line.full:
                self._good[kind] = good
        try:
            records.read_reservations(line.reservations or [], notes)
        except ValueError as error:
            problems.append(str(error))
        return problems

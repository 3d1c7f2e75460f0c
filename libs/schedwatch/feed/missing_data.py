import re
from collections import Counter
from collections.abc import Iterable

from schedwatch.feed.records import Kind
from schedwatch.model.observation import Job
from schedwatch.model.words import clip

_MAX_TRACKED_RECORDS = 20_000
_FIELD_AT_FAULT = re.compile(r"`\$\.(\w+)")


class MissingData:
    """The lines and records of a feed that were lost or refused, and have not been sent again since."""

    def __init__(self) -> None:
        # By record: the problem, and the fields that good records must give again.
        self._records: dict[tuple[Kind, str], tuple[str, set[str]]] = {}
        # Only a full line makes up for lost lines, and records that cannot be told apart.
        self._others: Counter[Kind | None] = Counter()
        self._first_other = self.of_lines = self.of_reservations = ""

    def __len__(self) -> int:
        return len(self._records) + self._others.total() + bool(self.of_lines) + bool(self.of_reservations)

    @property
    def jobs(self) -> int:
        return self._others[Job] + sum(kind is Job for kind, _ in self._records)

    @property
    def first(self) -> str:
        of_records = next((problem for problem, _ in self._records.values()), "")
        return clip(self.of_lines or self._first_other or of_records or self.of_reservations, 300)

    def add(self, problem: str, kind: Kind | None) -> None:
        self._others[kind] += 1
        self._first_other = self._first_other or problem

    def add_record(self, problem: str, kind: Kind, key: str, changes_state: bool) -> None:
        if not key or ((kind, key) not in self._records and len(self._records) >= _MAX_TRACKED_RECORDS):
            self.add(problem, kind)
            return
        _, lacking = self._records.get((kind, key), ("", set()))
        lacking.update(_FIELD_AT_FAULT.findall(problem)[-1:], ["state"] * changes_state)
        self._records[kind, key] = problem, lacking

    def resolve(self, kind: Kind, key: str, fields: Iterable[str] | None = None) -> None:
        """With no fields, the record no longer matters."""
        if record := self._records.get((kind, key)):
            record[1].difference_update(fields or ())
            if fields is None or not record[1]:
                del self._records[kind, key]

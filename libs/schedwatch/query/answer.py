"""What all answers share. An answer's fields are its `--json` output, so their names and order are public."""

from typing import Any, Generic, Self, TypeVar

from msgspec import UNSET, Struct
from msgspec.structs import asdict

T = TypeVar("T")


class Detailed(Struct, Generic[T], dict=True):
    """An answer whose text needs more than its JSON has. `detail` holds that; it is no field, so it is not encoded."""

    def with_detail(self, detail: T) -> Self:
        self.detail = detail
        return self


def merged(*answers: Struct | None) -> dict[str, Any]:
    """Several answers as one JSON object."""
    fields = (asdict(answer) for answer in answers if answer)
    return {key: value for each in fields for key, value in each.items() if value is not UNSET}

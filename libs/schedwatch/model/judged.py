from datetime import datetime
from typing import Literal

from msgspec import Raw, Struct

from schedwatch.model.tally import Tally


class Judged(Struct, frozen=True, kw_only=True):
    """What detect made of one snapshot, for the history."""

    version: int = 1
    cluster: str
    at: datetime
    clock_steps: int = 0
    # How far the cluster was seen.
    extent: Literal["whole", "partial", "none"]
    # The `LastJudged` and the `ClusterRecord` that it stored, and the digest of the rules that it judged by.
    last_judged: Raw
    record: Raw
    rules: str
    tally: Tally

"""What detect tells the history, and what the history says of itself."""

from datetime import datetime

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from schedwatch.alerting import ClusterRecord
from schedwatch.analysis import Evidence, assess_visibility
from schedwatch.model.judged import Judged
from schedwatch.model.snapshot import Snapshot
from schedwatch.model.tally import Tally
from schedwatch.state import keys
from schedwatch.state.roster import read_rosters
from schedwatch.state.visibility import LastJudged
from schedwatch.store import Store, fetch


class HistoryStatus(Struct, frozen=True, kw_only=True):
    """It is stored once the history has been started, and stays when that stops."""

    version: int = 1
    # How far back a question about a moment can reach, and what all of it takes.
    since: datetime | None = None
    bytes: int = 0
    # `max_size`, or less if NATS has no room for that.
    max_bytes: int = 0
    # Why nothing can be added now, and the last damage that was found.
    problem: str = ""
    damage: str = ""


async def read_history_status(store: Store) -> HistoryStatus | None:
    """None if the history has never been started."""
    status, others = await fetch(store, keys.HISTORY, HistoryStatus), await read_rosters(store, ["history", "detect"])
    if status and others["detect"] and not others["history"]:
        return replace(status, problem="no replica of history is running; start one, or turn [history] off")
    return status


def as_judged(snapshot: Snapshot, record: ClusterRecord, rules_digest: str) -> Judged:
    evidence = Evidence.of(snapshot)
    return Judged(
        cluster=snapshot.cluster,
        at=snapshot.at,
        clock_steps=snapshot.clock_steps,
        extent=assess_visibility(evidence).extent,
        last_judged=Raw(msgspec.json.encode(LastJudged(evidence, record.unseen_since))),
        record=Raw(msgspec.json.encode(replace(record, unsent=[]) if record.unsent else record)),
        rules=rules_digest,
        tally=snapshot.tally or Tally(),
    )

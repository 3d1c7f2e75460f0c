"""Keeps two configurations from sharing one namespace. Each would close the other's incidents, and take its notices."""

import asyncio
from datetime import UTC, datetime

from msgspec import Struct

from schedwatch.model.errors import ConfigError
from schedwatch.model.words import listing
from schedwatch.state import keys
from schedwatch.state.incidents import KEEP_OPEN
from schedwatch.state.roster import read_rosters
from schedwatch.store import Store, fetch_for_update, save


class Claim(Struct, frozen=True):
    """What identifies a configuration. Its path alone cannot, since replicas run on different hosts."""

    file: str
    clusters: list[str]
    # Their names and, for notify, the hashes of their destinations.
    receivers: list[str]
    # The host and the folder, which tell an edit of everything from another file of the same name.
    place: str = ""
    version: int = 1

    def is_other_than(self, earlier: "Claim", *, running: bool) -> bool:
        """An edit or a renamed file is the same configuration. Both at once, or beside a running one, is not."""
        renamed, unrelated = self.file != earlier.file, set(self.clusters).isdisjoint(earlier.clusters)
        edited = (self.clusters, self.receivers) != (earlier.clusters, earlier.receivers)
        elsewhere = self.place != earlier.place and set(self.receivers).isdisjoint(earlier.receivers)
        return (unrelated and (renamed or elsewhere)) or (running and (unrelated or (renamed and edited)))


async def claim_namespace(store: Store, service: str, claim: Claim) -> None:
    """Raises ConfigError if another configuration has it."""
    key, first_seen = keys.claim(service), None
    while True:
        earlier, as_read = await fetch_for_update(store, key, Claim)
        members = (await read_rosters(store, [service]))[service]
        if earlier and claim.is_other_than(earlier, running=bool(members)):
            # A replica that was killed stays on the roster for a while. One that lives renews its entry.
            first_seen = first_seen or max((member.until for member in members), default=datetime.now(UTC))
            if claim.is_other_than(earlier, running=False) or any(member.until > first_seen for member in members):
                raise ConfigError(
                    f"this state belongs to another configuration ({earlier.file}, with {listing(earlier.clusters)}); "
                    "give this one its own namespace"
                )
            await asyncio.sleep(0.5)
        elif await save(store, {key: claim}, as_read, KEEP_OPEN):
            return

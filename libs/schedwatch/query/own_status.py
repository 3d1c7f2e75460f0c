"""How schedwatch itself is doing."""

from collections.abc import Sequence

from msgspec import UNSET, Struct, UnsetType

from schedwatch.state import (
    ESSENTIAL,
    HistoryStatus,
    Loss,
    ReceiverStatus,
    read_history_status,
    read_losses,
    read_rosters,
    receiver_statuses,
)
from schedwatch.store import Store


class OwnStatus(Struct):
    """The replicas of each service, and the state of each receiver. What cannot be known is left out."""

    services: dict[str, int] | UnsetType = UNSET
    dead_letters: int | UnsetType = UNSET
    lost: list[Loss] | UnsetType = UNSET
    receivers: list[ReceiverStatus] | UnsetType = UNSET
    history: HistoryStatus | UnsetType = UNSET

    @property
    def missing(self) -> list[str]:
        """The services that a notice needs and that do not run, while others do."""
        counts = self.services or {}
        return [name for name in ESSENTIAL if not counts[name]] if any(counts.values()) else []


async def read_own_status(
    store: Store, services: Sequence[str], receivers: Sequence[str], *, with_history: bool
) -> OwnStatus:
    replicas = await read_rosters(store, services)
    counts = {name: len(members) for name, members in replicas.items()}
    dead_letters = max((member.dead_letters for members in replicas.values() for member in members), default=0)
    losses, history = await read_losses(store), await read_history_status(store) if with_history else None
    return OwnStatus(counts, dead_letters, losses, await receiver_statuses(store, receivers), history or UNSET)

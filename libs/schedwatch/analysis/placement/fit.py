"""One request, tried in the rooms of one queue."""

from collections.abc import Callable
from functools import cached_property
from math import inf
from operator import ge, le
from weakref import WeakKeyDictionary

import numpy as np

from schedwatch.analysis.placement.candidates import Candidates, RoomName
from schedwatch.analysis.placement.columns import Column, Mask
from schedwatch.analysis.placement.demand import Demand
from schedwatch.analysis.placement.room import Room
from schedwatch.analysis.pools import SLACK
from schedwatch.model.observation import Needs
from schedwatch.model.records import Amount, Resources

Size = tuple[Amount, ...]
# The first sizes to be tried are the extremes, which settle the most.
_MOST_SETTLED = 6


class Settled:
    """What is known of one kind of job. What fits in a room settles that all smaller sizes do, and the reverse."""

    def __init__(self) -> None:
        self._sizes: WeakKeyDictionary[Room, tuple[list[Size], list[Size]]] = WeakKeyDictionary()

    def fits(self, room: Room, size: Size, test: Callable[[Room], bool]) -> bool:
        fitting, too_large = self._sizes.get(room) or self._sizes.setdefault(room, ([], []))
        if any(all(map(le, size, known)) for known in fitting[:_MOST_SETTLED]):
            return True
        if any(all(map(ge, size, known)) for known in too_large[:_MOST_SETTLED]):
            return False
        (fitting if (fits := test(room)) else too_large).append(size)
        return fits


class Fit:
    """Every answer that it gives can only turn from yes to no as the request grows.

    So two requests whose `answers` are the same have that in common with every request between them.
    """

    def __init__(
        self, size: Resources, needs: Needs, candidates: Candidates, settled: Settled, *, strict: bool
    ) -> None:
        self.size = {name: amount for name, amount in size.items() if amount}
        self.needs, self.candidates, self.strict = needs, candidates, strict
        self._settled, self._amounts = settled, tuple(size.values())
        self.answers: dict[object, object] = {"asks for": tuple(self.size)}

    @cached_property
    def demand(self) -> Demand:
        needs, candidates = self.needs, self.candidates
        least = max(needs.nodes, candidates.required_count, 1)
        most = max(least, needs.max_nodes or inf) if needs.may_spread else least
        if candidates.queue.max_nodes is not None:
            most = max(least, min(most, candidates.queue.max_nodes))
        return Demand(self.size, needs, (least, most), candidates.columns.policy, strict=self.strict)

    @cached_property
    def each(self) -> Resources:
        return self.demand.least_on_a_node()

    @cached_property
    def total(self) -> Resources:
        return self.demand.total()

    def fits(self, name: RoomName) -> bool | None:
        """None if there is no such room."""
        if (room := self.candidates.room(name)) is None:
            return None
        self.answers[name] = fits = self.fits_in(room)
        return fits

    def fits_in(self, room: Room) -> bool:
        return self._settled.fits(room, self._amounts, self._test)

    def _test(self, room: Room) -> bool:
        # On a busy cluster this settles most requests, with no work on arrays.
        for name, total in self.total.items():
            most, together = room.bounds(name)
            if total > together + SLACK or self.each.get(name, 0) > most + SLACK:
                return False
        return self.demand.fits(room, self.candidates.required_count)

    @cached_property
    def suitable(self) -> Mask:
        """The nodes that could take a part of it, if they were empty."""
        return self.candidates.suitable(self._suitable_pools).nodes

    @cached_property
    def _suitable_pools(self) -> bytes:
        room = self.candidates.room("ever")
        assert room
        pools = self.candidates.columns.pool[room.rows[self.demand.offers(room).able]]
        self.answers["suitable"] = found = pools.tobytes()
        return found

    @property
    def serving(self) -> Mask:
        """The suitable nodes that are in use as usual, whether they have room or not."""
        return self.candidates.suitable(self._suitable_pools).serving

    def free(self, resource: str) -> Column:
        """On each of the serving nodes."""
        return self.candidates.suitable(self._suitable_pools).free(resource)

    def share_of_suitable(self, kind: str) -> float:
        """That are "unhealthy", or are kept for "maintenance"."""
        return self.candidates.suitable(self._suitable_pools).shares[kind]

    def is_free_in_total(self) -> bool:
        suitable = self.candidates.suitable(self._suitable_pools)
        self.answers["total"] = enough = all(
            suitable.total_free(name) >= total - SLACK for name, total in self.total.items()
        )
        return enough

    def able(self, nodes: Mask) -> Mask:
        """Those of these nodes that could take a part of it now. If those that it names are enough, only they."""
        named = nodes & self.candidates.required
        if named.any() and self.fits_in(self.candidates.room_on(named)):
            return named
        room = self.candidates.room_on(nodes)
        return self.candidates.columns.mask(room.rows[self.demand.offers(room).able])

    def ranks_in(self, room: Room) -> int:
        """How many of its ranks there is room for."""
        _, ranks, able = self.demand.offers(room)
        return int(
            np.minimum(ranks[able], self.demand.ranks)
            @ self.demand.best(ranks[able], room.count[able], room.required[able])
        )

"""One request, tried in the rooms of one queue."""

from collections.abc import Callable
from functools import cached_property, partial
from math import inf

import numpy as np

from schedwatch.analysis.placement.answers import Answer
from schedwatch.analysis.placement.candidates import EMPTY_ROOMS, Candidates, RoomName, Suitable
from schedwatch.analysis.placement.columns import Column, Mask
from schedwatch.analysis.placement.demand import Demand
from schedwatch.analysis.placement.room import Room
from schedwatch.analysis.pools import SLACK
from schedwatch.model.observation import Needs
from schedwatch.model.records import Resources

# Says whether an answer of the last poll still holds.
Check = Callable[[], bool]


class Fit:
    """Every answer that it gives can only turn from yes to no as the request grows.

    So two requests whose `answers` are the same have that in common with every request between them.
    It serves for as long as its candidates do.
    """

    def __init__(self, size: Resources, needs: Needs, candidates: Candidates, kind: object, *, strict: bool) -> None:
        """Requests of one `kind` differ only in size."""
        self.size = {name: amount for name, amount in size.items() if amount}
        self.needs, self.candidates, self.strict = needs, candidates, strict
        self._kind, self._amounts = kind, tuple(size.values())
        self.answers: dict[object, object] = {"asks for": tuple(self.size)}
        self._lasting: dict[RoomName, bool | None] = {}
        self._checks: dict[str, Check] = {}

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
        if name in self._lasting:
            return self._lasting[name]
        room = self.candidates.room(name) if self.candidates.has(name) else None
        if room is None or name in EMPTY_ROOMS:
            fits = self._lasting[name] = self._answer(room).fits if room else None
        else:
            fits = self.fits_in(room, name)
        self.answers[name] = fits
        return fits

    def fits_in(self, room: Room, name: str = "") -> bool:
        """If the room has a name, the answer is among the `checks`."""
        answer = self._answer(room)
        if name:
            self._checks[name] = partial(self.candidates.still_gives, answer)
        return answer.fits

    def checks(self) -> list[Check]:
        """For each answer that it has given since it was last asked this, and that can change from poll to poll."""
        checks, self._checks = list(self._checks.values()), {}
        return checks

    def _answer(self, room: Room) -> Answer:
        return room.settled[self._kind].answer(self._amounts, partial(self._test, room))

    def _test(self, room: Room) -> Answer:
        # On a busy cluster this settles most requests, with no work on arrays.
        bounds = {name: room.bounds(name) for name in self.total}
        for name, amount in self.each.items():
            if name in bounds and amount > bounds[name][0] + SLACK:
                return Answer(False, unless_changed_has={name: amount})
        for name, total in self.total.items():
            if total > bounds[name][1] + SLACK:
                return Answer(False)
        return self.demand.answer(room, self.candidates.required_count)

    @cached_property
    def suitable(self) -> Mask:
        """The nodes that could take a part of it, if they were empty."""
        return self._suitable.nodes

    @cached_property
    def _suitable(self) -> Suitable:
        room = self.candidates.room("ever")
        assert room
        pools = self.candidates.columns.pool[room.rows[self.demand.offers(room).able]]
        self.answers["suitable"] = found = pools.tobytes()
        return self.candidates.suitable(found)

    @property
    def serving(self) -> Mask:
        """The suitable nodes that are in use as usual, whether they have room or not."""
        return self._suitable.serving

    def free(self, resource: str) -> Column:
        """On each of the serving nodes."""
        return self._suitable.free(resource)

    def share_of_suitable(self, kind: str) -> float:
        """That are "unhealthy", or are kept for "maintenance"."""
        return self._suitable.shares[kind]

    def is_free_in_total(self) -> bool:
        has_total = partial(self._suitable.has_free, self.total)
        self.answers["total"] = enough = has_total()
        self._checks["total"] = has_total if enough else lambda: not has_total()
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

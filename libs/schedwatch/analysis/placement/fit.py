"""One request, tried in the rooms of one queue."""

from collections.abc import Callable
from functools import cached_property
from math import inf
from operator import ge, le

import numpy as np

from schedwatch.analysis.placement.batches import Size
from schedwatch.analysis.placement.candidates import EMPTY_ROOMS, Candidates, RoomName, Suitable
from schedwatch.analysis.placement.columns import Column, Mask
from schedwatch.analysis.placement.demand import Answer, Demand
from schedwatch.analysis.placement.room import Room
from schedwatch.analysis.pools import SLACK
from schedwatch.model.observation import Needs
from schedwatch.model.records import Resources

# The first sizes to be tried are the extremes, which settle the most.
_MOST_SETTLED, _MOST_ROOMS = 6, 16
_UNKNOWN = None, -inf


class Settled:
    """What this poll shows of one kind of job. A size that fits in a room settles all smaller ones, and the reverse."""

    def __init__(self) -> None:
        self._known: dict[Room, tuple[list[tuple[Size, Answer]], list[tuple[Size, Answer]]]] = {}

    def forget(self) -> None:
        self._known.clear()

    def answer(self, room: Room, size: Size, test: Callable[[Room], Answer]) -> Answer:
        if room not in self._known and len(self._known) == _MOST_ROOMS:
            self.forget()
        fitting, too_large = self._known.get(room) or self._known.setdefault(room, ([], []))
        for known, answer in fitting:
            if all(map(le, size, known)):
                return answer
        for known, answer in too_large:
            if all(map(ge, size, known)):
                return answer
        if len(alike := fitting if (answer := test(room)).fits else too_large) < _MOST_SETTLED:
            alike.append((size, answer))
        return answer


class Fit:
    """Every answer that it gives can only turn from yes to no as the request grows.

    So two requests whose `answers` are the same have that in common with every request between them.
    It serves for as long as its candidates do, and tries a room again only if that may have changed the answer.
    """

    def __init__(
        self, size: Resources, needs: Needs, candidates: Candidates, settled: Settled, *, strict: bool
    ) -> None:
        self.size = {name: amount for name, amount in size.items() if amount}
        self.needs, self.candidates, self.strict = needs, candidates, strict
        self._settled, self._amounts = settled, tuple(size.values())
        self.answers: dict[object, object] = {"asks for": tuple(self.size)}
        # Each with the last poll for which it is known to hold.
        self._known: dict[RoomName, tuple[Answer | None, float]] = {}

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
        answer, until = self._known.get(name, _UNKNOWN)
        if until < (poll := self.candidates.columns.poll):
            if not (answer and until == poll - 1 and self._still_holds(answer)):
                room = self.candidates.room(name) if self.candidates.has(name) else None
                answer = self._settled.answer(room, self._amounts, self._test) if room else None
                self.answers[name] = answer.fits if answer else None
            self._known[name] = answer, inf if answer is None or name in EMPTY_ROOMS else poll
        return answer.fits if answer else None

    def _still_holds(self, answer: Answer) -> bool:
        if answer.on is not None:
            return self.candidates.columns.changed.isdisjoint(answer.on)
        for name, amount in (answer.unless_changed_has or {}).items():
            if self.candidates.most_free_on_changed(name) < amount * (1 - 2 * SLACK) - 2 * SLACK:
                return True
        return False

    def fits_in(self, room: Room) -> bool:
        return self._settled.answer(room, self._amounts, self._test).fits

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
        suitable = self._suitable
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

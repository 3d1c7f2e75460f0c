"""A live feed as a source. Its looks run on the feed's own clock."""

import time
from datetime import datetime, timedelta

import structlog
from msgspec.structs import replace

from schedwatch.ingest.schedulers.feed.format import Line, parse_line
from schedwatch.ingest.schedulers.feed.inlets import Inlet
from schedwatch.ingest.schedulers.feed.state import FeedState
from schedwatch.model.codec import UnreadableError
from schedwatch.model.errors import OutageError, PollError
from schedwatch.model.observation import Observation
from schedwatch.model.words import clip, duration, plural

log = structlog.get_logger()

# One look has no ingest to remember exits for it.
_KEEP_ENDED = timedelta(hours=1)
# At the start nothing is known of the feed's rhythm, and a file that is this fresh counts as current.
_FRESH_AT_START = timedelta(minutes=2)
_MAX_LOOKS_PER_POLL = 2000
_MAX_LOGGED_PER_POLL = 10


class FeedSource:
    def __init__(self, cluster: str, inlet: Inlet, poll: timedelta, silent_after: timedelta) -> None:
        self._cluster, self._inlet, self._silent_after = cluster, inlet, silent_after
        self._spacing = min(poll, timedelta(minutes=1))
        self._state: FeedState | None = None
        self._heard = time.monotonic()
        self._last_look: datetime | None = None
        # Since the last full line.
        self._problems, self._last_problem = 0, ""
        self._logged = 0

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        try:
            return await self._read()
        except UnreadableError as error:
            await self._inlet.close()
            raise PollError(f"the feed cannot be read on: {error}") from None
        except OutageError as error:
            raise PollError(str(error)) from None

    async def close(self) -> None:
        await self._inlet.close()

    async def _read(self) -> list[Observation]:
        state = self._state = self._state or await self._start()
        looks: list[Observation] = []
        unseen, refusal, self._logged = False, "", 0
        async for number, text in self._inlet.lines():
            if not text.strip(b" \t\r\xef\xbb\xbf"):
                continue
            try:
                if not self._take(state, number, text):
                    continue
                unseen, refusal = True, ""
            except UnreadableError as error:
                refusal = self._complain(f"line {number} is refused: {error}")
                continue
            # What the feed said before we came is history. After that, lines thin out to one look per poll of its time.
            if self._last_look and state.at - self._last_look >= self._spacing and len(looks) < _MAX_LOOKS_PER_POLL:
                looks.append(self._look(state))
                unseen = False
        first = self._last_look is None
        if unseen and not (first and self._inlet.age > max(self._silent_after, _FRESH_AT_START).total_seconds()):
            looks.append(self._look(state))
        elif unseen:
            self._heard -= self._inlet.age
        if looks:
            self._heard = time.monotonic()
            if refusal:
                looks[-1] = replace(looks[-1], refused=looks[-1].refused + 1, refusal=refusal)
            return looks
        silence = time.monotonic() - self._heard
        if first or silence > self._silent_after.total_seconds():
            problem = f" ({self._last_problem})" if self._last_problem else ""
            raise PollError(f"the feed has had no good line for {duration(silence)}{problem}; check what writes it")
        return []

    async def _start(self) -> FeedState:
        state = FeedState(self._cluster, _KEEP_ENDED)
        if last := await self._inlet.last_known():
            state.resume(last)
            self._last_look = last.at
        return state

    def _take(self, state: FeedState, number: int, text: bytes) -> bool:
        line, unknown_keys = parse_line(text)
        if line.cluster not in ("", self._cluster):
            return False
        require_current(line)
        state.take(line)
        state.ignore(unknown_keys, "a line")
        if line.full:
            self._problems, self._last_problem = 0, ""
        for problem in state.problems:
            self._complain(f"line {number}: {problem}")
        return True

    def _complain(self, problem: str) -> str:
        self._problems, self._last_problem = self._problems + 1, clip(problem, 300)
        if (logged := self._logged) < _MAX_LOGGED_PER_POLL:
            self._logged = logged + 1
            log.warning("problem in the feed", cluster=self._cluster, problem=self._last_problem)
        return self._last_problem

    def _look(self, state: FeedState) -> Observation:
        self._last_look = state.at
        gaps = (f"the feed has had {plural(self._problems, 'problem')}, the last in {self._last_problem}",)
        # A followed recording has its own count of looks, and ingest keeps another.
        return replace(state.observation(), gaps=gaps if self._problems else (), look=0, reason_logs={})


def require_current(line: Line) -> None:
    """One line from the far future would leave every later one looking old."""
    if line.at.timestamp() > time.time() + timedelta(days=2).total_seconds():
        raise UnreadableError(f"`at` is {line.at:%Y-%m-%d}, which is in the future; check the sender's clock")

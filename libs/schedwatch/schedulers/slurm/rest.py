import base64
import json
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain, cycle, repeat
from typing import TypeVar

from schedwatch.model.errors import PollError
from schedwatch.model.observation import Node, Observation
from schedwatch.model.settings import Secret
from schedwatch.schedulers.http import HttpClient
from schedwatch.schedulers.records import Refusals
from schedwatch.schedulers.slurm import replies
from schedwatch.schedulers.slurm.commands import Commands
from schedwatch.schedulers.slurm.privacy import PrivacyCheck
from schedwatch.schedulers.slurm.records import OptionalReply, build_observation, read_optional
from schedwatch.schedulers.spool import Body

T = TypeVar("T")


_FIRST_WITH_CONF = "v0.0.45"


class NotServedError(PollError):
    pass


class ForbiddenError(PollError):
    pass


class RestSource:
    """Reads Slurm through slurmrestd, by the newest API version that it serves."""

    def __init__(
        self, http: HttpClient, versions: Sequence[str], token: Secret | None, user: str, privacy: PrivacyCheck
    ) -> None:
        """`versions` are those to try, newest first."""
        self._http, self._token, self._user, self._privacy = http, token, user, privacy
        self._versions, self._version = versions, versions[0]
        # Set while no version is served.
        self._next_to_try: Iterator[str] | None = None
        self._cluster_name: str | None = None
        self._job_readers = chain([replies.read_jobs], repeat(replies.job_rereader()))

    async def read(self, cluster: str, at: datetime) -> list[Observation]:
        refusals, started = Refusals(), time.monotonic()
        # Nodes come first: a job that ends in between is still listed, and explains what they held.
        nodes = await self._nodes_by_newest_version(refusals)
        jobs = await self._get("jobs", next(self._job_readers), refusals)
        queues = await self._optional("partitions", replies.read_partitions)
        reservations = await self._optional("reservations", replies.read_reservations)
        diagnostics = await self._optional("diag", replies.read_diagnostics)
        observation = build_observation(cluster, at, nodes, jobs, queues, reservations, diagnostics, refusals)
        return [await self._privacy.marked(observation, started, self._hides_jobs)]

    async def close(self) -> None:
        await self._http.close()

    async def _nodes_by_newest_version(self, refusals: Refusals) -> list[Node | None]:
        # The version that answered last comes first; an upgrade of Slurm may have removed it.
        usual = self._version
        # A server that had none is not asked for them all at every poll, but for one more in turn.
        others = [next(self._next_to_try)] if self._next_to_try else self._versions
        for version in dict.fromkeys((usual, *others)):
            self._version = version
            with suppress(NotServedError):
                nodes = await self._get("nodes", self._read_nodes, refusals)
                self._next_to_try = None
                return nodes
        self._version, self._next_to_try = usual, self._next_to_try or cycle(self._versions)
        if len(self._versions) == 1:
            raise PollError(f"{self._http.url} does not serve {self._version}; check url, or leave api_version out")
        raise PollError(
            f"{self._http.url} serves no Slurm API from {self._versions[-1]} to {self._versions[0]}; "
            "give slurmrestd's address, without /slurm"
        )

    def _read_nodes(self, body: Body, refusals: Refusals) -> list[Node | None]:
        nodes = replies.read_nodes(body, refusals)
        if self._cluster_name is None:
            self._cluster_name = replies.read_cluster_name(body)
        return nodes

    async def _hides_jobs(self) -> bool | None:
        if self._version >= _FIRST_WITH_CONF:
            with suppress(NotServedError, ForbiddenError):
                return await self._get("conf", replies.read_hides_jobs, Refusals())
        if shutil.which("scontrol"):
            # It may be installed, and belong to no cluster or to another.
            with suppress(PollError):
                local = await Commands(()).configuration()
                if self._cluster_name:
                    same = local.cluster.lower() == self._cluster_name.lower()
                else:
                    same = bool(local.controllers & await self._get("ping", replies.read_controllers, Refusals()))
                return local.hides_jobs if same else None
        return None

    async def _optional(self, route: str, read: Callable[[Body, Refusals], T]) -> OptionalReply[T]:
        return await read_optional(route, partial(self._get, route, read))

    async def _get(self, route: str, read: Callable[[Body, Refusals], T], refusals: Refusals) -> T:
        status, body = await self._http.get(f"/slurm/{self._version}/{route}", self._headers())
        if status == 200:
            return read(body, refusals)
        error = replies.read_error(body)
        problem = f"{self._http.url} answered {status} for {route}" + (f" ({error})" if error else "")
        if status == 404:
            raise NotServedError(f"{problem}; check the URL")
        if status in (401, 403, 511) or "authentication" in error.lower():
            raise ForbiddenError(f"{problem}; {self._token_advice()}")
        if "Unable to contact" in error:
            raise PollError(f"{problem}; check that slurmctld is running")
        # Old releases give the same answer for a dead controller and for a bad token.
        raise PollError(f"{problem}; check that slurmctld and slurmdbd are running, then {self._token_advice()}")

    def _token_advice(self) -> str:
        if self._token:
            return f"renew the token in {self._token.origin} with `scontrol token`"
        return "get a token with `scontrol token`, and give it as token_env (for `check URL`, in SLURM_JWT)"

    def _headers(self) -> dict[str, str]:
        if not self._token:
            return {}
        token = self._token.reveal().removeprefix("SLURM_JWT=")
        if not (token.isascii() and token.isprintable()):
            raise PollError(f"{self._token.origin} does not hold a token; {self._token_advice()}")
        # 22.05 refuses a token that comes without its user's name.
        user = self._user or _user_of(token)
        return {"X-SLURM-USER-TOKEN": token} | ({"X-SLURM-USER-NAME": user} if user else {})


def _user_of(token: str) -> str:
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        user = str(claims.get("sun") or claims.get("username") or "")
    except (ValueError, IndexError, AttributeError):
        return ""
    return user if user.isprintable() else ""

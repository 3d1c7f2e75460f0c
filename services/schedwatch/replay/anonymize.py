"""Replaces names, so that a recording can be shared and still shows who did what."""

import re
import secrets
from hashlib import blake2b

from msgspec.structs import replace

from schedwatch.model.observation import Job, Observation
from schedwatch.model.reasons import Reason

_WORD = re.compile(r"[\w-]+(?:\.[\w-]+)*")


class Anonymizer:
    """A name always gets the same alias. The key is thrown away, so no list of names can undo it."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        # Names that are also taken out of free text.
        self._named: dict[str, str] = {}

    def _alias(self, kind: str, name: str) -> str:
        return name and f"{kind}-{blake2b(name.encode(), key=self._key, digest_size=5).hexdigest()}"

    def _name(self, kind: str, name: str) -> str:
        alias = self._alias(kind, name)
        self._named.setdefault(name, alias)
        return alias

    def _text(self, text: str) -> str:
        return text and _WORD.sub(lambda word: self._named.get(word[0], word[0]), text)

    def _id(self, job_id: str) -> str:
        """Where jobs are known by name and not by number, the id is a name too."""
        stem, bracket, task = job_id.partition("[")
        return self._alias("job", stem) + bracket + task if re.search(r"[^\W\d_]", stem) else job_id

    def _reason(self, reason: Reason | None) -> Reason | None:
        return reason and replace(reason, raw=self._text(reason.raw), detail=self._text(reason.detail))

    def _job(self, job: Job) -> Job:
        reservation = job.needs.reservation
        return replace(
            job,
            id=self._id(job.id),
            array=self._id(job.array),
            name=self._alias("job", job.name),
            user=self._name("user", job.user),
            account=self._name("account", job.account),
            needs=replace(job.needs, reservation=self._name("reservation", reservation)) if reservation else job.needs,
            reason=self._reason(job.reason),
        )

    def apply(self, observation: Observation) -> Observation:
        # Everyone is named first, so that free text loses the names of this very look too.
        for job in observation.jobs.values():
            self._name("user", job.user)
            self._name("account", job.account)
        booked = [
            replace(item, name=self._name("reservation", item.name))
            for item in (observation.reservations or {}).values()
        ]
        queues = {
            name: replace(queue, allowed_accounts=tuple(self._name("account", each) for each in queue.allowed_accounts))
            for name, queue in observation.queues.items()
        }
        nodes = {
            name: replace(node, reason_by=self._name("user", node.reason_by), reason=self._text(node.reason))
            for name, node in observation.nodes.items()
        }
        exits = [self._job(job) for job in observation.earlier_exits.values()]
        return replace(
            observation,
            nodes=nodes,
            queues=queues,
            jobs={job.id: job for job in map(self._job, observation.jobs.values())},
            reservations=None if observation.reservations is None else {item.name: item for item in booked},
            reason_logs={
                self._id(key): tuple(replace(entry, reason=self._reason(entry.reason)) for entry in log)
                for key, log in observation.reason_logs.items()
            },
            earlier_exits={job.exit_key: job for job in exits},
            error=observation.error and self._text(observation.error),
            refusal=observation.refusal and "(left out of an anonymized recording)",
        )

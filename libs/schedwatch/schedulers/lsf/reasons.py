"""What LSF's pending reasons mean. A job has one reason of its own, or else one for each host."""

import re
from functools import lru_cache
from typing import NamedTuple

from schedwatch.model.reasons import ReasonCode

USER_LIMIT = ("The user has reached his/her job slot limit", "The user has not enough job slots for the parallel job")
USER_IN_QUEUE_LIMIT = (
    "User has reached the per-user job slot limit of the queue",
    "Not enough per-user job slots of the queue for the parallel job",
)
QUEUE_LIMIT = ("The queue has reached its job slot limit", "The queue has not enough job slots for the parallel job")
NEVER_SATISFIED = "Dependency condition invalid or never satisfied"
FAILED_START = "why it failed to start"
_MEMORY = "the memory that LSF finds lacking"


class Meaning(NamedTuple):
    """`doubt` is what we cannot check, so that room on the hosts proves nothing."""

    code: ReasonCode
    doubt: str = ""


# These hold whatever the hosts have free.
_OF_THE_JOB: tuple[tuple[str, Meaning], ...] = (
    (r"suspended by .* while pending", Meaning("held")),
    (NEVER_SATISFIED, Meaning("bad_resreq")),
    (r"dependency condition", Meaning("dependency")),
    (r"specified start time", Meaning("deferred")),
    (r"job array has reached", Meaning("throttled")),
    (r"queue is inactivated by the admin", Meaning("queue_closed")),
    (r"inactivated by its time window|not finish before queue's run window", Meaning("time_window")),
    (r"no longer satisfies|^bad host name|not used by the queue|rejected by eeventd", Meaning("bad_resreq")),
    (r"checkpoint directory is invalid", Meaning("bad_resreq")),
    ("|".join((*USER_LIMIT, *USER_IN_QUEUE_LIMIT, r"limit defined (on|for) (the )?user")), Meaning("limit_user")),
    ("|".join((*QUEUE_LIMIT, r"user's groups has|job group has reached")), Meaning("limit_global")),
    (r"limit defined (?!(on|for) (the )?host)|^(?!.*host).*limit (is|has been) reached", Meaning("limit_global")),
)
# The hosts that came closest to taking the job decide, and come first.
_OF_A_HOST: tuple[tuple[str, Meaning], ...] = (
    (r"per-(host|cpu|processor|user) job slot limit|limit defined (on|for) (the )?host", Meaning("limit_host")),
    (r"^job slot limit reached|^not enough job slot|exclusive\b|spanning requirement", Meaning("no_resource")),
    (r"reserving resource \(mem\)|reservation not satisfied \(resource: mem\)", Meaning("no_resource", _MEMORY)),
    (r"reserving resource|resource reservation", Meaning("no_resource", "the resources that it reserves")),
    (r"threshold|\((ls|it|tmp|swp|mem)\)|suspended by host load", Meaning("no_resource", "the hosts' load")),
    (r"just started a job", Meaning("no_resource", "how soon a host takes another job")),
    (r"affinity|gpu|compute unit|guarantee|no suitable hosts", Meaning("no_resource", "what LSF finds lacking")),
    (r"dispatch windows? closed|before queue's run window", Meaning("time_window", "the hosts' windows")),
    (r"advance reservation|whole duration of the job", Meaning("reservation", "advance reservations")),
    (r"closed by lsf admin|host is locked|load information unavailable", Meaning("host_unavail")),
    (r"lim is unreachable|unable to reach|software license", Meaning("host_unavail")),
    (r"pre-exec|^unable to |^failed |failed to accept|initialization failed", Meaning("unknown", FAILED_START)),
    (r"exceeds quota|no such user|no permission|submitted by root|maximum number of", Meaning("unknown", FAILED_START)),
    (r"zombie|deadline|first exec?u?tion host|unable to schedule", Meaning("unknown", "what LSF finds in its way")),
    (
        r"resource requirements? (is |are )?not satisfied|not the same type",
        Meaning("match_fail", "which hosts suit it"),
    ),
    (r"new job is waiting", Meaning("priority")),
    # Its wait counts from its submission, and it may have been free to start for only seconds.
    (r"for (re-?)?scheduling|postponed|for the next run", Meaning("priority", "since when it has been free to start")),
    # These are said of hosts that the job could never use, and are all that is said if its own are full.
    (r"not usable to the queue|not specified in job submission|not a member of", Meaning("no_resource")),
)
_MEANINGS = [(re.compile(pattern, re.IGNORECASE), meaning) for pattern, meaning in (*_OF_THE_JOB, *_OF_A_HOST)]
# A text that we do not know says more than one about hosts that do not matter.
_UNKNOWN = len(_MEANINGS) - 1.5, Meaning("unknown", "what the scheduler's reason refers to")


@lru_cache(maxsize=1024)
def _ranked(text: str) -> tuple[float, Meaning]:
    return next(
        ((rank, meaning) for rank, (pattern, meaning) in enumerate(_MEANINGS) if pattern.search(text)), _UNKNOWN
    )


@lru_cache(maxsize=1024)
def interpret(section: str) -> tuple[str, Meaning] | None:
    """Of a job's reasons without their counts: those worth quoting, the weightiest first, and what they mean."""
    texts = {text.strip()[:200] for text in re.split(r"[;\n]", section)}
    if not (ranked := sorted((*_ranked(text), text) for text in texts if text and not text.endswith(":"))):
        return None
    rank, meaning, text = ranked[0]
    if rank < len(_OF_THE_JOB):
        return text, meaning
    doubt = next((each.doubt for _, each, _ in ranked if each.doubt), "")
    return "; ".join([text for _, _, text in ranked]), Meaning(meaning.code, doubt)

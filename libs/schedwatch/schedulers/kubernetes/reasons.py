"""The scheduler's messages, as reason codes."""

import re
from functools import lru_cache

from schedwatch.model.reasons import Reason, ReasonCode

# A message lists why each node was refused. The first match wins: taints and selectors mostly
# describe nodes that the pod was never meant for, so a lack of room on any other node says more.
_RULES: tuple[tuple[str, ReasonCode], ...] = (
    (r"Insufficient |Too many pods|cannot allocate all claims|free ports|max volume count|free storage", "no_resource"),
    (r"unbound immediate PersistentVolumeClaims|persistentvolumeclaim \"", "bad_resreq"),
    (r"didn't match|didn't satisfy|didn't find available|affinity|no available volume zone", "match_fail"),
    (r"were unschedulable|taint \{node\.kubernetes\.io/|no nodes available", "host_unavail"),
    (r"taint", "match_fail"),
)
_PATTERNS = [(re.compile(pattern), code) for pattern, code in _RULES]
_MAX_RAW = 1000


@lru_cache(maxsize=4096)
def parse_message(message: str) -> Reason:
    # What follows "preemption:" is a second list, in the same grammar.
    refusals = message.partition("preemption:")[0]
    code = next((code for pattern, code in _PATTERNS if pattern.search(refusals)), None)
    return Reason(code or "unknown", message[:_MAX_RAW])

"""A job that is over a limit by itself, of which its scheduler says only that the limit is reached."""

from msgspec.structs import replace

from schedwatch.model.reasons import Reason
from schedwatch.model.records import Amount


def unless_over_limit(reason: Reason, asked: Amount, allowed: Amount | None) -> Reason:
    """A wait for one's own limit is expected, and is never told. This one would last for ever."""
    if allowed is not None and asked > allowed:
        return replace(reason, code="bad_resreq", inferred=True, detail="it is over the limit by itself")
    return reason

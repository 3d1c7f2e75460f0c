"""Running jobs that hold what a waiting job needs, in words."""

from schedwatch.model import words
from schedwatch.model.evidence import Holder, Holders


def describe_holders(holders: Holders, clock: words.Clock) -> str:
    """`4650 (ada, 11 CPUs, ends by 16:20 UTC) and 2 more`."""
    listed = ", ".join(_describe(holder, clock) for holder in holders.first)
    more = holders.total - len(holders.first)
    return f"{listed} and {more:,} more" if more else listed


def _describe(holder: Holder, clock: words.Clock) -> str:
    end = f"ends by {clock.tell(holder.ends_by)}" if holder.ends_by else ""
    facts = (words.clip(holder.user, 40), words.amount(holder.resource, holder.amount), end)
    return f"{words.clip(holder.job)} ({', '.join(filter(None, facts))})"

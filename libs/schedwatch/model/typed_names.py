"""Lists of names as people type them, and what to say of a name that is not there."""

import re
from collections.abc import Collection, Container, Iterable
from difflib import get_close_matches

from schedwatch.model import hostlist
from schedwatch.model.words import clip, listing

_ITEM = re.compile(r"(?:[^\s,;\[]|\[[^\[\]]*\]|\[)+")


def split_names(typed: Iterable[str], known: Container[str] = ()) -> list[str]:
    """At commas, semicolons and spaces outside brackets, unless the whole is a known name. Each name comes once."""
    return list(dict.fromkeys(name for text in typed for name in ([text] if text in known else _ITEM.findall(text))))


def expand_nodes(typed: Iterable[str], known: Container[str] = ()) -> list[str]:
    """Raises ValueError for what is not a host list."""
    return list(dict.fromkeys(hostlist.expand(",".join(split_names(typed, known)))))


def suggestion(name: str, known: Iterable[str]) -> str:
    """To end a sentence on a name that is not known. Empty if none is like it."""
    by_lower_case = {other.casefold(): other for other in known}
    if same := by_lower_case.get(name.casefold()):
        return f"; case matters, so did you mean {same}?"
    close = get_close_matches(name.casefold(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[close[0]]}?" if close else ""


def no_such(what: str, missing: list[str], where: str, known: Collection[str]) -> str:
    """Such as "there is no queue gpus on alpha; did you mean gpu?"."""
    names = hostlist.abridge(missing) if what == "node" else listing([clip(name) for name in missing])
    others = f"; there {'are' if len(known) > 1 else 'is'} {listing(sorted(known))}" if known else ""
    return f"there is no {what} {names} {where}{suggestion(missing[0], known) or others}"

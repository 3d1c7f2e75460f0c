"""Finds known names in text, in any case and within compound words, and puts aliases in their place."""

import re
import secrets
from collections.abc import Iterator
from hashlib import blake2b

# No vowels, so that an alias spells no name, and no digits, so that host lists fold as before.
_LETTERS = bytes(b"bcdfghjkmnpqrstv"[byte % 16] for byte in range(256))
# A number, or a word; a capital starts a new one.
_PART = re.compile(r"\d+|[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![^\W\d_A-Z])")
_LONGEST_NAME = 256
# A name of this length is found even where nothing sets it apart, as in "alicegpu".
_DISTINCT = 5


class Aliases:
    """Gives each name one random alias. The key is thrown away, so no list of names can undo it."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)

    def of(self, kind: str, name: str) -> str:
        digest = blake2b(name.encode(errors="replace"), key=self._key, digest_size=10).digest()
        return name and f"{kind}-{digest.translate(_LETTERS).decode()}"


class NameReplacer:
    """Replaces known names in free text. Only letters and digits count, so `Ada.King` is `ada_king`."""

    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._kinds: dict[str, str] = {}
        self._distinct: set[str] = set()
        self._longest = 0

    def add(self, kind: str, name: str, *, within_words: bool) -> bool:
        """Whether it is new."""
        key = "".join(_PART.findall(name)).lower()
        # A small number is in every text, and names nobody.
        if not key or (key.isdigit() and len(key) < 4):
            return False
        known = len(self._kinds), len(self._distinct)
        self._kinds.setdefault(key, kind)
        self._longest = min(max(self._longest, len(key)), _LONGEST_NAME)
        if within_words and len(key) >= _DISTINCT and not key.isdigit():
            self._distinct.add(key)
        return known != (len(self._kinds), len(self._distinct))

    def replace(self, text: str) -> str:
        kept, done = [], 0
        for start, end, key in sorted(self._found(text), key=lambda found: (found[0], -found[1])):
            if end > done:
                # By its exact spelling, so that two queues that differ in case stay two.
                kept += [text[done:start], self._aliases.of(self._kinds[key], text[start:end])]
                done = end
        return "".join(kept) + text[done:]

    def _found(self, text: str) -> Iterator[tuple[int, int, str]]:
        parts = list(_PART.finditer(text))
        for index, first in enumerate(parts):
            key, start = "", first.start()
            for last in parts[index : index + self._longest]:
                if len(key := key + last[0].lower()) > self._longest:
                    break
                # The user "n" is not in the node "n1", nor the user "1001" in "n1001".
                joined = text[start - 1 : start].isalnum() or text[last.end() : last.end() + 1].isalnum()
                if key in self._kinds and not (joined and (len(key) < 3 or key.isdigit())):
                    yield start, last.end(), key
        for word in re.finditer(rf"[^\W_]{{{_DISTINCT + 1},}}", text):
            for start in range(word.start(), word.end()):
                for end in range(start + _DISTINCT, min(word.end(), start + self._longest) + 1):
                    if (key := text[start:end].lower()) in self._distinct:
                        yield start, end, key

import re
from collections.abc import Iterable
from hashlib import blake2b

import msgspec


def digest(*parts: str) -> str:
    return blake2b("\0".join(parts).encode(), digest_size=8).hexdigest()


def set_digest(members: Iterable[str]) -> str:
    """The same in any order."""
    return digest(*sorted(members))


def settings_digest(settings: object) -> str:
    """A command may have other settings than the watcher, and must then work things out for itself."""
    return digest(msgspec.json.encode(settings, enc_hook=_as_text, order="deterministic").decode())


def _as_text(value: object) -> str:
    return str(value.pattern if isinstance(value, re.Pattern) else value)

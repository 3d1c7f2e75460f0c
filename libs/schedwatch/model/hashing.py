from collections.abc import Iterable
from hashlib import blake2b


def digest(*parts: str) -> str:
    return blake2b("\0".join(parts).encode(), digest_size=8).hexdigest()


def set_digest(members: Iterable[str]) -> str:
    """The same in any order."""
    return digest(*sorted(members))

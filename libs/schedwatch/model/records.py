"""What the parts of an observation are made of."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

Whole = Annotated[int, Meta(ge=0, le=2**62)]
Amount = Whole | Annotated[float, Meta(ge=0, le=2.0**62)]
Signed = Annotated[int, Meta(ge=-(2**62), le=2**62)]
Instant = Annotated[datetime, Meta(tz=True)]
# By name: cpu, memory (bytes), gpu and others. "gpu:a100" is a kind of gpu, and is part of "gpu" too.
Resources = dict[str, Amount]


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    """Records share their dicts with each other and with earlier observations: never change one in place."""

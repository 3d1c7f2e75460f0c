from datetime import date

from msgspec import Struct

# The name under which a reader stores it.
PRIVACY = "privacy"


class Privacy(Struct, frozen=True, kw_only=True):
    """Whether a cluster hides its users' jobs from each other, where only its scheduler can say.

    It is stored before the observation that it describes, so whoever can read a job can read this too.
    """

    version: int = 1
    private: bool = True
    # What the scheduler's configuration last said, and the last day on which it was seen to hide jobs from us.
    configured: bool | None = None
    hidden_on: date | None = None

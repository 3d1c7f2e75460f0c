"""What the command line and its commands both need. It imports nothing heavy, because `--help` reads it."""

from typing import Literal, get_args

# The exit status of every error. `check` has taken 1 and 2, for "warning" and "critical".
CANNOT_SEE = 3

ServiceName = Literal["ingest", "snapshot", "detect", "notify", "history", "web"]
SERVICES: tuple[ServiceName, ...] = get_args(ServiceName)

"""The state that outlives a process: values and queues, changed together or not at all."""

from schedwatch.store.protocol import DEFAULT_LIFETIME, Change, Store

__all__ = ["DEFAULT_LIFETIME", "Change", "Store"]

# The state of a replay stands under this prefix, so that clearing it cannot touch live incidents.
REPLAY = "replay:"
# While this key exists, the watchdog expects nothing of a cluster that has never been polled.
REPLAY_MARK = REPLAY + "mark"

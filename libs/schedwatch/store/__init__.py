"""The state that outlives a process: values and queues, changed together or not at all."""

from schedwatch.store.protocol import DEFAULT_LIFETIME, Change, Store

__all__ = ["DEFAULT_LIFETIME", "Change", "Store"]

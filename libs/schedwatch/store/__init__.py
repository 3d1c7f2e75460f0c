"""The state that outlives a process: values and queues, changed together or not at all."""

from schedwatch.store.lease import Lease
from schedwatch.store.protocol import DEFAULT_LIFETIME, Change, Store
from schedwatch.store.records import AsRead, fetch, fetch_all, fetch_for_update, load, load_with, save
from schedwatch.store.sqlite import IN_MEMORY, SqliteStore

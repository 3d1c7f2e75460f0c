"""What every process needs around its work."""

from schedwatch.runtime.connections import (
    open_archive,
    open_jetstream,
    open_store,
    scratch_store,
    start_or_fail,
    state_file,
)
from schedwatch.runtime.history import open_history
from schedwatch.runtime.signals import run_to_end, run_until_stopped

"""Logs, and the health of a process."""

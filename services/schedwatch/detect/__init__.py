"""Finds situations in snapshots, advances their incidents, and emits notices."""

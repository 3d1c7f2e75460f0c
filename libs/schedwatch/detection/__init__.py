"""Judges snapshots into stored incidents, and notices when none come."""

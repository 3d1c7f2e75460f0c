"""Scenarios, incidents, routing, silences and the wording of notices. No I/O."""

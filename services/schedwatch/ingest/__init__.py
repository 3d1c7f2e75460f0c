"""Reads schedulers into observations."""

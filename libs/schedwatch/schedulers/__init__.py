"""Reads each kind of scheduler into observations."""

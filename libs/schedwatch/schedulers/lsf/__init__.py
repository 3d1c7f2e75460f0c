"""Reads LSF through its commands."""

"""Reads PBS through its commands."""

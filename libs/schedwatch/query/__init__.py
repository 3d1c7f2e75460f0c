"""Typed answers to questions about clusters and about schedwatch itself."""

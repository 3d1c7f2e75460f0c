"""Sends notices to each kind of receiver, in its own format and within its limits."""

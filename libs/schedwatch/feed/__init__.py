"""The feed's format: read, merge and write its lines."""

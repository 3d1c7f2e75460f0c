"""The feed: JSON Lines from any scheduler. Recordings and imports use the same format."""

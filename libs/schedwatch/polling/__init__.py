"""Polls each cluster on time, from one replica, and publishes its observations."""

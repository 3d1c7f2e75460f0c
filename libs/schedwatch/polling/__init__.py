"""Polls each cluster on time, from one replica, and publishes its observations."""

from schedwatch.polling.poller import poll_clusters

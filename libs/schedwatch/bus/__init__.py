"""Carries events between services. A message may come late or twice; one cluster's come in order."""

from schedwatch.bus.protocol import Bus, Handler
from schedwatch.bus.topics import DELIVERIES, NOTICES, OBSERVATIONS, SNAPSHOTS, EventT, Topic

__all__ = ["DELIVERIES", "NOTICES", "OBSERVATIONS", "SNAPSHOTS", "Bus", "EventT", "Handler", "Topic"]

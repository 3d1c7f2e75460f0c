"""Carries events between services. A message may come late or twice; one cluster's come in order."""

from schedwatch.bus.local import LocalBus
from schedwatch.bus.protocol import Bus
from schedwatch.bus.topics import DELIVERIES, JUDGEMENTS, NOTICES, OBSERVATIONS, SNAPSHOTS, EventT, Topic

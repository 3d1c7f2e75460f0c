"""Judges snapshots into stored incidents, and notices when none come."""

from schedwatch.detection.detector import Detector
from schedwatch.detection.watchdog import Watchdog

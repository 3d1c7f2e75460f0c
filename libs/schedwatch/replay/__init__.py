"""The past: recordings, and the pipeline run over them."""

from schedwatch.replay.backtest import Backtest, notices_only_in
from schedwatch.replay.breakpoints import TARGETS, Breakpoint
from schedwatch.replay.output import FeedOutput, in_open_pieces
from schedwatch.replay.pipeline import Pipeline, Rules
from schedwatch.replay.publishing import publish_recording, wait_for_earlier_replay
from schedwatch.replay.recorder import Recorder
from schedwatch.replay.recording import FeedFile, RecordedLine, Target, read_recording
from schedwatch.replay.seeking import RecordedFile
from schedwatch.replay.timeline import LineResult, Timeline

"""The history: every poll, what was made of it, and summaries. It is kept in files, or in JetStream's object store."""

from schedwatch.archive.files import FileArchive
from schedwatch.archive.history import ClusterHistory, History
from schedwatch.archive.keeper import Event, Keeper
from schedwatch.archive.playback import Playback
from schedwatch.archive.polls import Place, Polls
from schedwatch.archive.protocol import Archive, ClosedError
from schedwatch.archive.replica import Replica
from schedwatch.archive.summary import Outage, Summary, joined

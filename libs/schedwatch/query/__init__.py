"""Typed answers to questions about clusters and about schedwatch itself."""

from schedwatch.query.answer import merged
from schedwatch.query.cluster import Cluster, ClusterStatus
from schedwatch.query.decisions import Explanation, LongestWait
from schedwatch.query.fleet import brief_of
from schedwatch.query.incidents import IncidentList
from schedwatch.query.jobs import NotWaiting, PendingList, Waiting, WhyAnswer, reason_code
from schedwatch.query.lookup import Answers, AnswerT, Lookup
from schedwatch.query.nodes import BUCKET_NAMES, OUTAGE_DAYS, BucketList, NodeAnswer, NodeFills, NodeList, state_of
from schedwatch.query.own_jobs import OwnJobs
from schedwatch.query.own_status import OwnStatus
from schedwatch.query.past import Past
from schedwatch.query.period import ClusterReport, Report, ReportedIncident, find_incident, report_on
from schedwatch.query.polling import ClusterCheck, check_observation, poll_once
from schedwatch.query.query import Query
from schedwatch.query.queues import QueueAnswer, QueueList
from schedwatch.query.silences import SilenceList, SilenceScope, add_silences, expire_silences, list_silences
from schedwatch.query.story import JobStory

"""Why pods are not created, or do not start on their node, as events tell it."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial
from itertools import chain

from schedwatch.model.changes import compare
from schedwatch.model.observation import Job
from schedwatch.model.records import Instant
from schedwatch.model.times import EARLIEST, bounded
from schedwatch.schedulers.kubernetes.api import Api
from schedwatch.schedulers.kubernetes.batch_jobs import BatchJob, Complaint
from schedwatch.schedulers.kubernetes.objects import Wire
from schedwatch.schedulers.kubernetes.pods import ReadPod
from schedwatch.schedulers.records import Refusals, decode_each
from schedwatch.schedulers.slow_facts import SlowFact, SpareTime

# These are most of a cluster's warnings, and say nothing that the pods do not.
_SELECTOR = "type=Warning,reason!=FailedScheduling,reason!=BackOff,reason!=Unhealthy,reason!=Failed"
_TELLING = re.compile(
    r"Failed(Create|Mount|AttachVolume|MapVolume|CreatePod\w+|PrepareDynamicResources)|NetworkNotReady"
)
# A trouble that lasts is reported at least every five minutes.
_CURRENT_FOR = timedelta(minutes=12)
# Each attempt has another name for the pod.
_PREAMBLE = re.compile(r'^(\(combined from similar events\): )?(Error creating: )?(pods "[^"]*" is )?')
_USUAL_SETUP = timedelta(minutes=1)
_MOST_PAGES, _LONGEST = 40, 500


class _Subject(Wire, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""


class _Event(Wire, frozen=True):
    involved_object: _Subject = _Subject()
    reason: str = ""
    message: str = ""
    first_timestamp: Instant | None = None
    last_timestamp: Instant | None = None


# By kind, and then by `namespace/name`.
Complaints = dict[str, dict[str, Complaint]]


class ComplaintReader:
    """A server goes through all its events to find a few, so they are read seldom, and only if work is stuck."""

    def __init__(self, api: Api) -> None:
        self._api, self._fact = api, SlowFact[Complaints]("events")
        self._seen: tuple[Mapping[str, ReadPod], Mapping[str, BatchJob]] = {}, {}
        # The pods that are being set up and the Jobs that lack pods, with the times from which they may be stuck.
        self._suspects: dict[tuple[str, str], datetime] = {}
        self._asked_about: set[tuple[str, str]] = set()

    async def about(
        self, pods: Mapping[str, ReadPod], jobs: Mapping[str, BatchJob], at: datetime, spare: SpareTime
    ) -> Complaints:
        for key in chain(*compare(self._seen[0], pods)):
            job = pods[key].job if key in pods else None
            self._note(("Pod", key), job if job and job.reason and job.reason.code == "setup" else None, _USUAL_SETUP)
        for key in chain(*compare(self._seen[1], jobs)):
            lacking = jobs[key].lacking if key in jobs and jobs[key].awaits_pods else None
            self._note(("Job", key), lacking.job if lacking else None, timedelta())
        self._seen, stuck = (pods, jobs), {key for key, since in self._suspects.items() if since <= at}
        if not stuck:
            return {}
        if self._fact.is_due(early=not stuck <= self._asked_about):
            await self._fact.read(partial(_read_complaints, self._api, at), spare)
            found = (self._fact.value or {}).items()
            # A new one may not have its event yet.
            self._asked_about = stuck & {(kind, key) for kind, said in found for key in said if said[key].is_current}
        return self._fact.value or {}

    def _note(self, key: tuple[str, str], waiting: Job | None, grace: timedelta) -> None:
        if waiting:
            self._suspects[key] = (waiting.waiting_since or EARLIEST) + grace
        else:
            self._suspects.pop(key, None)


async def _read_complaints(api: Api, at: datetime) -> Complaints:
    events, token = list[_Event](), ""
    for _ in range(_MOST_PAGES):
        if page := await api.page("/api/v1/events", _SELECTOR, api.page_size, token):
            events += decode_each("event", page.items or (), _Event, Refusals())
        if not (token := page.metadata.token if page else ""):
            break
    found: Complaints = {}
    for event in sorted(events, key=lambda each: each.last_timestamp or EARLIEST):
        if _TELLING.fullmatch(event.reason):
            subject = event.involved_object
            of_kind, key = found.setdefault(subject.kind, {}), f"{subject.namespace}/{subject.name}"
            before = of_kind.get(key)
            times = bounded(event.first_timestamp), before.since if before and before.is_current else None
            message = _PREAMBLE.sub("", event.message)[:_LONGEST]
            is_current = at - (event.last_timestamp or at) < _CURRENT_FOR
            of_kind[key] = Complaint(message, min(filter(None, times), default=None), is_current)
    return found

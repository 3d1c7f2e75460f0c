"""Which pods and Jobs belong to which Workload, so that nothing is counted twice."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from itertools import chain

from msgspec.structs import replace

from schedwatch.model.changes import compare, revised
from schedwatch.model.observation import ENDED
from schedwatch.model.quotas import Quota
from schedwatch.model.reasons import Reason
from schedwatch.model.times import LATEST
from schedwatch.schedulers.kubernetes.batch_jobs import BatchJob
from schedwatch.schedulers.kubernetes.kueue import jobs
from schedwatch.schedulers.kubernetes.kueue.kinds import KueueObjects
from schedwatch.schedulers.kubernetes.kueue.queues import ClusterQueue, Route, build_queue
from schedwatch.schedulers.kubernetes.kueue.quotas import quotas_of
from schedwatch.schedulers.kubernetes.kueue.workloads import Workload
from schedwatch.schedulers.kubernetes.parts import Part
from schedwatch.schedulers.kubernetes.pods import Work

# The controller marks a Workload as finished within seconds of its Job.
_OVERDUE = timedelta(minutes=3)
_INCOMPLETE_GROUP = Reason(
    "dependency", inferred=True, detail="its group of pods is not complete, so it has no Workload"
)


class _Index(dict[str, set[str]]):
    def put(self, keys: Iterable[str], value: str) -> None:
        for key in filter(None, keys):
            self.setdefault(key, set()).add(value)

    def drop(self, keys: Iterable[str], value: str) -> None:
        for key in self.keys() & set(keys):
            self[key].discard(value)
            if not self[key]:
                del self[key]

    def find(self, keys: Iterable[str]) -> set[str]:
        return set[str]().union(*(self.get(key, ()) for key in keys))


class Kueue:
    """Puts each Workload in place of its parts. Only those that a change touches are made again.

    What it takes and gives is by source: `pod/namespace/name`, `job/namespace/name` or `workload/namespace/name`.
    """

    def __init__(self) -> None:
        self.queues: dict[str, ClusterQueue] = {}
        self.quotas: tuple[Quota, ...] = ()
        # The sign that the controller has stopped. Empty if there is none.
        self.controller_error = ""
        self._objects: KueueObjects | None = None
        self._workloads: dict[str, Workload] = {}
        self._batch_jobs: Mapping[str, BatchJob] = {}
        self._routes: dict[str, Route] = {}
        self._parts: dict[str, Part] = {}
        # Parts and Workloads by what links them: a Workload's key, or an owner. Workloads also by their LocalQueue.
        self._parts_by, self._workloads_by, self._in_local_queue = _Index(), _Index(), _Index()
        # The Workloads that are not finished although their Job is, and when that ended.
        self._outlived: dict[str, datetime] = {}

    def update(
        self, objects: KueueObjects, parts: Mapping[str, Part | None], batch_jobs: Mapping[str, BatchJob], at: datetime
    ) -> dict[str, Work | None]:
        """`parts` are those that have changed. Gives the work that may have changed. None is no work."""
        before, names = self._objects, self.queues.keys()
        links, rerouted = self._take_parts(parts), self._take_queues(objects)
        links.update(map(_job_link, chain(*compare(self._batch_jobs, batch_jobs))))
        changed, links = self._take_workloads(objects.workloads, links)
        self._objects, self._batch_jobs = objects, batch_jobs
        keys = changed | self._workloads_by.find(links) | self._in_local_queue.find(rerouted)
        for key in keys:
            self._note_ending(key)
        error = objects.controller_error or self._sign_of_neglect(at)
        if before and (bool(error), objects.unseen, self.queues.keys()) != (
            bool(self.controller_error),
            before.unseen,
            names,
        ):
            keys, links = keys | self._workloads.keys(), set(self._parts_by)
        self.controller_error = error
        found: dict[str, Work | None] = dict.fromkeys(parts)
        for source in self._parts_by.find(links):
            if self._workload_of(part := self._parts[source]) is None:
                found[source] = self._alone(part)
        for key in keys:
            found |= self._combined(key)
        return found

    def _take_parts(self, parts: Mapping[str, Part | None]) -> set[str]:
        links: set[str] = set()
        for source, part in parts.items():
            if old := self._parts.pop(source, None):
                self._parts_by.drop(old.kin[:2], source)
                links.update(old.kin[:2])
            if part:
                self._parts[source] = part
                self._parts_by.put(part.kin[:2], source)
                links.update(part.kin[:2])
        return links

    def _take_workloads(self, workloads: dict[str, Workload], links: set[str]) -> tuple[set[str], set[str]]:
        changed = {*chain(*compare(self._workloads, workloads))}
        own: set[str] = set()
        for key in changed:
            if old := self._workloads.get(key):
                self._workloads_by.drop((key, old.owner), key)
                self._in_local_queue.drop((old.local_queue,), key)
                own.update((key, old.owner))
            if (new := workloads.get(key)) and new.stage != "superseded":
                self._workloads_by.put((key, new.owner), key)
                self._in_local_queue.put((new.local_queue,), key)
                own.update((key, new.owner))
        self._workloads = workloads
        # A part has two links, and may go from the Workload of one to that of the other.
        return changed, links | own | {
            link for source in self._parts_by.find(own) for link in self._parts[source].kin[:2]
        }

    def _take_queues(self, objects: KueueObjects) -> set[str]:
        """Gives the LocalQueues that now lead elsewhere, or to a queue that has changed."""
        if self._objects and self._objects[1:6] == objects[1:6]:
            return set()
        self.quotas = quotas_of(objects.cluster_queues, objects.cohorts)
        built = {
            name: build_queue(each, objects.flavors, objects.checks) for name, each in objects.cluster_queues.items()
        }
        self.queues = revised(self.queues, built, self.queues)
        before, self._routes = (
            self._routes,
            {
                key: Route(name := each.spec.cluster_queue, self.queues.get(name), each.spec.stop_policy != "None")
                for key, each in objects.local_queues.items()
            },
        )
        return {*chain(*compare(before, self._routes))}

    def _note_ending(self, key: str) -> None:
        self._outlived.pop(key, None)
        if (workload := self._workloads.get(key)) and workload.stage == "admitted":
            owner = self._owning_job(workload)
            if owner and owner.ending and owner.ending.at:
                self._outlived[key] = owner.ending.at

    def _sign_of_neglect(self, at: datetime) -> str:
        overdue = [key for key, ended_at in self._outlived.items() if at - ended_at > _OVERDUE]
        return f"Workload {min(overdue)} keeps its quota, although its Job has ended" if overdue else ""

    def _owning_job(self, workload: Workload) -> BatchJob | None:
        return self._batch_jobs.get(workload.job.id) if workload.owner == _job_link(workload.job.id) else None

    def _workload_of(self, part: Part) -> str | None:
        if part.kin.workload in self._workloads_by:
            return part.kin.workload
        owned = self._workloads_by.get(part.kin.owner, ())
        return min(owned, key=lambda key: (self._workloads[key].job.submitted_at or LATEST, key), default=None)

    def _alone(self, part: Part) -> Work:
        assert self._objects
        job = self._in_namespace(part.work).job
        if part.kin.group and job.reason and job.reason.code == "admission" and not self._objects.unseen:
            reason = job.reason if self.controller_error else _INCOMPLETE_GROUP
            job = replace(job, array=part.kin.group, reason=reason)
        return part.work._replace(job=job)

    def _in_namespace(self, work: Work) -> Work:
        """For work that is in no ClusterQueue. One of those may have its namespace's name."""
        queue = work.job.queue
        return work._replace(job=replace(work.job, queue=f"namespace/{queue}")) if queue in self.queues else work

    def _combined(self, key: str) -> dict[str, Work | None]:
        """The Workload, and each of its parts."""
        assert self._objects
        workload, source = self._workloads.get(key), f"workload/{key}"
        if workload is None or workload.stage == "superseded":
            return {source: None}
        linked = sorted(self._parts_by.find((key, workload.owner)))
        own = {each: self._parts[each].work for each in linked if self._workload_of(self._parts[each]) == key}
        pods = {each: work for each, work in own.items() if each.startswith("pod/")}
        apart = jobs.earlier_runs(list(pods.values()))
        # The pods of a Workload that has ended are leaving. They are no part of an ended job.
        apart |= {work.job.id for work in pods.values() if workload.stage == "ended" and work.job.state not in ENDED}
        found = {
            each: self._in_namespace(work) if each in pods and work.job.id in apart else None
            for each, work in own.items()
        }
        members = [work for work in pods.values() if work.job.id not in apart]
        lacking = next((work for each, work in own.items() if each not in pods), None)
        return found | {source: self._work(workload, members, lacking)}

    def _work(self, workload: Workload, pods: list[Work], lacking: Work | None) -> Work | None:
        assert self._objects
        route = self._routes.get(workload.local_queue)
        workload = workload._replace(job=self._in_namespace(Work(workload.job)).job)
        if workload.stage in ("queued", "reserved"):
            work = jobs.queued(workload, route, controller_stopped=bool(self.controller_error))
        elif not (pods or self._objects.marks_pods or workload.owner.split("/")[1:2] in (["Job"], ["Pod"], [])):
            # Its pods cannot be told from others, and are counted in its place.
            return None
        else:
            name = workload.cluster_queue or (route.name if route else "")
            job = replace(workload.job, queue=name or workload.job.queue)
            owner = self._owning_job(workload)
            if workload.stage == "ended":
                work = Work(jobs.ended(job, pods))
            else:
                work = jobs.admitted(workload, job, pods, lacking, owner and owner.ending)
        return work._replace(job=jobs.with_pods(work.job, pods))


def _job_link(key: str) -> str:
    return key.replace("/", "/Job/", 1)

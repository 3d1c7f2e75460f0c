"""Pods, and the pods that Jobs lack, with what events and claims add to them."""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from schedwatch.model.changes import compare
from schedwatch.schedulers.kubernetes.anti_affinity import AntiAffinities
from schedwatch.schedulers.kubernetes.batch_jobs import BatchJob, waiting_part
from schedwatch.schedulers.kubernetes.devices import Devices
from schedwatch.schedulers.kubernetes.events import Complaint, Complaints
from schedwatch.schedulers.kubernetes.pods import Kin, ReadPod, Work, with_doubt
from schedwatch.schedulers.kubernetes.quantities import total, with_gpu_total


class Part(NamedTuple):
    work: Work
    kin: Kin


class Parts:
    def __init__(self, devices: Devices) -> None:
        self._devices, self._kinds = devices, devices.kinds
        self._pods: Mapping[str, ReadPod] = {}
        self._jobs: Mapping[str, BatchJob] = {}
        self._complaints: Complaints = {}
        self._with_claims: set[str] = set()
        self._anti_affinities = AntiAffinities()

    def update(
        self, pods: Mapping[str, ReadPod], jobs: Mapping[str, BatchJob], complaints: Complaints
    ) -> dict[str, Part | None]:
        """By source, those that may have changed. None is gone."""

        def touched(before: Mapping[str, object], now: Mapping[str, object], kind: str) -> list[str]:
            return [*chain(*compare(before, now), *compare(self._complaints.get(kind, {}), complaints.get(kind, {})))]

        found: dict[str, Part | None] = {}
        others = self._with_claims if self._devices.kinds == self._kinds else pods
        of_pods, of_jobs, self._with_claims = complaints.get("Pod", {}), complaints.get("Job", {}), set()
        for key in dict.fromkeys([*touched(self._pods, pods, "Pod"), *others, *self._newly_shunned(pods)]):
            pod = pods.get(key)
            found[f"pod/{key}"] = pod and Part(self._work(self._with_others(key, pod), of_pods.get(key)), pod.kin)
            if pod and pod.claims:
                self._with_claims.add(key)
        for key in touched(self._jobs, jobs, "Job"):
            work = waiting_part(jobs[key], *of_jobs.get(key, ())) if key in jobs else None
            found[f"job/{key}"] = work and Part(work, jobs[key].kin)
        self._pods, self._jobs, self._complaints, self._kinds = pods, jobs, complaints, self._devices.kinds
        return found

    def _newly_shunned(self, pods: Mapping[str, ReadPod]) -> list[str]:
        """And those that are no longer."""
        rules = self._anti_affinities
        for key in chain(*compare(self._pods, pods)):
            old, new = self._pods.get(key), pods.get(key)
            rules.count(old.shuns if old else (), -1)
            rules.count(new.shuns if new else (), 1)
            rules.note(key, new.labels if new else b"")
        return sorted(rules.settle())

    def _with_others(self, key: str, pod: ReadPod) -> ReadPod:
        if key not in self._anti_affinities.shunned:
            return pod
        doubted = (with_doubt(each, "other pods' anti-affinity") for each in pod.work.constraints)
        constraints = tuple(each._replace(between_jobs=True) for each in doubted)
        return pod._replace(work=pod.work._replace(constraints=constraints))

    def _work(self, pod: ReadPod, complaint: Complaint | None) -> Work:
        work, reason = pod.work, pod.job.reason
        if complaint and reason and reason.code == "setup":
            return work._replace(job=replace(pod.job, reason=replace(reason, raw=f"{reason.raw}: {complaint.message}")))
        if wanted := pod.claims and self._devices.wanted_by(pod.claims):
            return work._replace(job=replace(pod.job, request=with_gpu_total(total([pod.job.request, wanted]))))
        if not work.constraints:
            return work
        request, kinds = pod.job.request, self._devices.kinds
        if reason and "cannot allocate all claims" in reason.raw and not pod.claims:
            # Its devices come through a claim that the scheduler makes, so no node lists them.
            unseen = {name for name in request if name not in kinds and (name.startswith("gpu") or "/" in name)}
            request = with_gpu_total({name: amount for name, amount in request.items() if name not in unseen})
        elif kinds.isdisjoint(request):
            return work
        constraints = tuple(with_doubt(each, "devices that are served through claims") for each in work.constraints)
        return work._replace(job=replace(pod.job, request=request), constraints=constraints)

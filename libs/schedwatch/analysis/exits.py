"""Recent exits, and who or what is behind the failures among them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import nlargest

from schedwatch.analysis.analysis import Analysis
from schedwatch.model import words
from schedwatch.model.exits import Attribution, Exits
from schedwatch.model.hashing import set_digest
from schedwatch.model.hostlist import abridge
from schedwatch.model.observation import Job

_SLICES = 10
# One user, array or exit status explains a burst if it has this share of the failures.
_DOMINANT = 0.8
# A node is blamed if its jobs fail at this many times its peers' rate.
_FAR_ABOVE = 4
_SEVERAL = 3
# Failures are spread over users if no one user has more than this share.
_EVENLY = 0.4


def _tally(pairs: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    """Most first."""
    counts: Counter[str] = Counter()
    for key, tasks in pairs:
        counts[key] += tasks
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _tasks(jobs: Iterable[Job]) -> int:
    return sum([job.tasks for job in jobs])


def summarise_exits(analysis: Analysis) -> Exits:
    window = analysis.settings.exit_window.total_seconds()
    # Jobs that were cancelled before they ran say nothing about how jobs fare.
    ended = [job for job in analysis.job_index.exits if job.placement or job.state != "cancelled"]
    failed = [job for job in ended if job.state == "failed"]
    if not failed:
        return Exits(window_seconds=int(window), ended=_tasks(ended), failed=0)
    width = max(1, int(window // _SLICES))
    ends = [(int(job.ended_at.timestamp()), job.id, job.tasks) for job in failed if job.ended_at]
    burst = Burst(failed, ended, analysis)
    slices: Counter[int] = Counter()
    for end, _, tasks in ends:
        slices[end - end % width] += tasks
    return Exits(
        window_seconds=int(window),
        ended=_tasks(ended),
        failed=_tasks(failed),
        users=len(burst.users),
        most_of_one_user=burst.users[0][1],
        by_status=dict(_tally((words.exit_status(job), job.tasks) for job in failed)[:5]),
        slices=dict(sorted(slices.items())),
        latest=tuple(words.clip(job_id) for _, job_id, _ in nlargest(5, ends)),
        hash=set_digest(f"{job_id} {end}" for end, job_id, _ in ends),
        attribution=burst.attribute(),
    )


class Burst:
    """The jobs that failed within the exit window, and what they have in common."""

    def __init__(self, failed: list[Job], ended: list[Job], analysis: Analysis) -> None:
        self.failed, self.total = failed, _tasks(failed)
        self._ended, self._analysis = ended, analysis
        self.users = _tally((job.user, job.tasks) for job in failed)
        self.failed_on: dict[str, list[Job]] = defaultdict(list)
        for job in failed:
            for node in job.placement:
                self.failed_on[node].append(job)

    def _survivors(self) -> list[Job]:
        return [job for job in self._ended if job.state != "failed"] + self._analysis.job_index.placed

    def attribute(self) -> Attribution:
        return self._lost_nodes() or self._bad_nodes() or self._one_user() or self._widespread()

    def _lost_nodes(self) -> Attribution | None:
        lost = [job for job in self.failed if job.failure == "node_failure" and job.placement]
        if _tasks(lost) * 2 < self.total:
            return None
        hosts = {node for job in lost for node in job.placement}
        # A wide job dies with one of its nodes; the others are innocent.
        nodes = self._analysis.observation.nodes
        named = abridge({name for name in hosts if name in nodes and nodes[name].state != "up"} or hosts, 80)
        why = f"{_tasks(lost):,} of the {self.total:,} were lost with their nodes: {named}."
        return Attribution(cause="node", culprit=named, why=why)

    def _bad_nodes(self) -> Attribution | None:
        suspects = {node for node, jobs in self.failed_on.items() if len(jobs) >= _SEVERAL and _hits_several(jobs)}
        if not suspects:
            return None
        survivors = self._survivors()
        # Healthy nodes share in the failures of the wide jobs that a bad one kills.
        most = max((_tasks(self.failed_on[node]) for node in suspects), default=0)
        suspects = {node for node in suspects if _tasks(self.failed_on[node]) * 2 > most}
        on_suspects = [job for job in self.failed if not suspects.isdisjoint(job.placement)]
        hit = _tasks(on_suspects)
        cluster_size = len(self._analysis.observation.nodes)
        if hit * 2 < self.total or len(suspects) > max(2, cluster_size // 10) or len(suspects) == cluster_size:
            return None
        spared = _tasks(job for job in survivors if not suspects.isdisjoint(job.placement))
        failed_elsewhere = self.total - hit
        ran_elsewhere = failed_elsewhere + _tasks(survivors) - spared
        # With hardly any other job to compare with, the node's own rate has to speak for itself.
        if ran_elsewhere < hit + spared and hit < spared:
            return None
        if failed_elsewhere / max(ran_elsewhere, self.total) * _FAR_ABOVE > hit / (hit + spared):
            return None
        named, users = abridge(suspects, 80), len({job.user for job in on_suspects})
        why = (
            f"{named} failed {hit:,} of {hit + spared:,} jobs, from {users:,} users. "
            f"Elsewhere, {failed_elsewhere:,} of {ran_elsewhere:,} failed."
        )
        return Attribution(cause="node", culprit=named, why=why)

    def _one_user(self) -> Attribution | None:
        user, count = self.users[0]
        if count < _DOMINANT * self.total or not user:
            return None
        own = [job for job in self.failed if job.user == user]
        nodes = _tally((node, job.tasks) for job in own for node in job.placement)
        shown = words.clip(user, 40)
        if nodes and nodes[0][1] >= _DOMINANT * count:
            node = nodes[0][0]
            if not any(node in job.placement and job.user != user for job in self._survivors()):
                why = f"Cannot tell {shown}'s jobs from {node}: they failed there, and nobody else's ran there."
                return Attribution(cause="cannot_tell", why=why)
        where = f", on {words.plural(len(nodes), 'node')}" if nodes else ""
        array, in_array = _tally((job.array, job.tasks) for job in own)[0]
        if array and in_array >= _DOMINANT * self.total:
            why = f"{in_array:,} of the {self.total:,} are tasks of {shown}'s array {words.clip(array)}{where}."
            return Attribution(cause="array", culprit=words.clip(array), why=why)
        return Attribution(cause="user", culprit=shown, why=f"{count:,} of the {self.total:,} are {shown}'s{where}.")

    def _widespread(self) -> Attribution:
        status, count = _tally((words.exit_status(job), job.tasks) for job in self.failed)[0]
        spread = words.plural(len(self.users), "user")
        if self.failed_on:
            spread += f" on {words.plural(len(self.failed_on), 'node')}"
        # Exit code 1 is what everything says.
        if count >= _DOMINANT * self.total and status not in ("exit code 1", "no exit code"):
            why = f"{count:,} of the {self.total:,} ended with {status}, across {spread}."
            return Attribution(cause="exit_code", culprit=status, why=why)
        if min(len(self.users), len(self.failed_on)) >= _SEVERAL and self.users[0][1] <= _EVENLY * self.total:
            why = f"It is cluster-wide: {spread}. Look at what they share, such as storage or the network."
            return Attribution(cause="cluster", why=why)
        return Attribution(cause="cannot_tell", why=f"Cannot tell: {spread}, and nothing stands out.")


def _hits_several(jobs: list[Job]) -> bool:
    """One stray failure beside one user's burst does not make two victims."""
    users = _tally((job.user, job.tasks) for job in jobs)
    return len(users) > 1 and users[0][1] <= _DOMINANT * _tasks(jobs)

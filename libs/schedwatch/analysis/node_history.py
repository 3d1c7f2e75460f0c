"""What outlives a poll of a node: the GPUs or memory that it had, since when it has been starting, the jobs it lost."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from itertools import islice

from msgspec.structs import replace

from schedwatch.model.changes import compare
from schedwatch.model.observation import DEAD, Job, JobState, Node, NodeHistory, Observation
from schedwatch.model.records import Resources

# The share of each that a node must keep. Its memory differs a little from one boot to the next.
_KEPT_SHARE = {"gpu": 1, "memory": 0.95}
# After this, the smaller size is the usual one.
_ACCEPTED_AFTER = timedelta(days=30)
_SEVERAL, _NEARLY_ALL = 3, 0.9
# A scheduler marks a node as down, and ends or requeues its jobs, at about the same time.
_SAME_TIME = timedelta(seconds=5)
_NOTHING = NodeHistory()


def node_history(previous: Observation, current: Observation) -> dict[str, NodeHistory]:
    changed, _ = compare(previous.nodes, current.nodes)
    shrunk, lost = _newly_shrunk(previous, changed), _newly_lost(previous, current, changed)
    starting = (name for name, node in changed.items() if node.state == "starting")
    found = {}
    for name in sorted({*previous.node_history, *shrunk, *lost, *starting}):
        before = previous.node_history.get(name, _NOTHING)
        # A node that is not listed for now may come back as small as it was.
        node = current.nodes.get(name) or Node(name=name)
        now = _updated(before, node, shrunk.get(name, {}), lost.get(name, []), current.at)
        if now != _NOTHING:
            found[name] = now
    return found


def lacking(node: Node, usual: Resources) -> Resources:
    """What it has less of than `usual`, and by how much."""
    left = {name: node.capacity.get(name, 0) for name in _KEPT_SHARE}
    gone = {name: usual[name] - left[name] for name in left if left[name] < usual.get(name, 0) * _KEPT_SHARE[name]}
    # A job may ask for a kind of which the node now lists none.
    kinds = [name for name in usual if name.startswith("gpu:") and not node.capacity.get(name)]
    return gone | dict.fromkeys(kinds, gone["gpu"]) if "gpu" in gone else gone


def _updated(before: NodeHistory, node: Node, had: Resources, lost: list[Job], at: datetime) -> NodeHistory:
    usual, shrunk_at = had | before.usual_capacity, before.shrunk_at or at
    usual = {} if at - shrunk_at >= _ACCEPTED_AFTER else {name: usual[name] for name in lacking(node, usual)}
    return NodeHistory(
        usual_capacity=usual,
        shrunk_at=shrunk_at if usual else None,
        starting_at=(before.starting_at or at) if node.state == "starting" else None,
        lost_jobs=tuple({job.id: job for job in (*lost, *before.lost_jobs)}.values()) if node.state in DEAD else (),
    )


def _newly_shrunk(previous: Observation, changed: Mapping[str, Node]) -> dict[str, Resources]:
    """What they had. If nearly all nodes of one size get the same smaller size at once, somebody has meant it."""
    alike: dict[object, list[Node]] = defaultdict(list)
    for name, node in changed.items():
        old = previous.nodes.get(name)
        # A cloud may bring up another machine under the same name.
        if old and node.capacity and node.capacity != old.capacity and "powered_off" not in (old.state, node.state):
            alike[_size(old), _size(node)].append(old)
    sizes = Counter(map(_size, previous.nodes.values())) if alike else Counter()
    shrunk: dict[str, Resources] = {}
    for members in alike.values():
        had, node = members[0].capacity, changed[members[0].name]
        meant = len(members) >= max(_SEVERAL, sizes[_size(members[0])] * _NEARLY_ALL)
        gone = [name for name in lacking(node, had) if not (meant and node.capacity.get(name))]
        shrunk |= {old.name: {name: had[name] for name in gone} for old in members if gone}
    return shrunk


def _size(node: Node) -> tuple[float, ...]:
    return tuple(node.capacity.get(name, 0) for name in ("cpu", *_KEPT_SHARE))


def _newly_lost(previous: Observation, current: Observation, changed: Mapping[str, Node]) -> dict[str, list[Job]]:
    """A node's record changes when it dies, and again when it gives up its jobs."""
    dead, lost = {name: node for name, node in changed.items() if node.state in DEAD}, defaultdict(list)
    for name, job, requeued in _casualties(previous, current, dead) if dead else ():
        state: JobState = "pending" if requeued else "failed"
        lost[name].append(Job(id=job.id, state=state, user=job.user, array=job.array, tasks=job.tasks))
    return lost


def _casualties(
    previous: Observation,
    current: Observation,
    dead: Mapping[str, Node],
) -> Iterator[tuple[str, Job, bool]]:
    """Each with its node, and whether it was requeued."""
    for old in previous.jobs.values():
        if old.state in ("running", "suspended") and not dead.keys().isdisjoint(old.placement):
            # A task that is requeued may go back into its array's record.
            now = current.jobs.get(old.id) or replace(old, state="pending" if old.array else "failed")
            requeued = now.state == "pending" or now.restarts > old.restarts
            if not old.completing_at and (requeued or now.state == "failed" or now.completing_at):
                yield from ((name, old, requeued) for name in dead.keys() & old.placement.keys())
    died_at = [(node.reason_at, name) for name, node in dead.items() if node.reason_at and name not in previous.nodes]
    for job in current.jobs.values():
        if job.failure == "node_failure":
            yield from ((name, job, False) for name in dead.keys() & job.placement.keys())
        elif job.restarts and job.submitted_at and not job.preempted_at:
            # With no earlier poll, only the time tells: a requeue resets that of submission.
            near = (name for at, name in died_at if abs(job.submitted_at - at) <= _SAME_TIME)
            yield from ((name, job, True) for name in islice(near, 1))

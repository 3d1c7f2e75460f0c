"""What would let a job start now: changed copies of it, put through the same diagnosis."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from math import ceil, inf

from msgspec.structs import replace

from schedwatch.analysis.obstacles import Obstacle
from schedwatch.analysis.verdicts import Verdicts
from schedwatch.model.diagnosis import Diagnosis, SchedulerWord, Suggestion
from schedwatch.model.observation import Job, Needs
from schedwatch.model.records import Amount

_MIB, _GIB, _YEAR = 2**20, 2**30, 365 * 86400
_MOST_QUEUES = 3
_NOT_HELPED = ("not_started", "cannot_tell", "chosen", "requeued", "powered_off", "scale_up")

# The amounts to try, from the least, and the job and the suggestion that each gives.
Change = tuple[Sequence[int], Callable[[int], tuple[Job, Suggestion]]]


def suggest(verdicts: Verdicts, job: Job, diagnosis: Diagnosis) -> list[Suggestion]:
    """Only if the evidence accounts for the wait: a rule that is not seen could hold the copy too."""
    if diagnosis.cause in _NOT_HELPED or job.dependencies or isinstance(diagnosis.evidence[0], SchedulerWord):
        return []
    # As it would be if it were submitted again.
    job = replace(job, reason=None, submitted_at=verdicts.observation.at, eligible_at=None, tasks=1)
    sizes = list(_sizes(job))
    # A scheduler that refuses a job at once may show neither its most nodes nor the site's defaults for its GPUs.
    if (
        diagnosis.cause == "never_fits"
        and job.needs.ranks > 1
        and ("gpu" in job.request or job.needs.max_nodes not in (None, job.needs.ranks))
    ):
        sizes = []
    most_memory_per_cpu = max(_memory_per_cpu(job), _most_memory_per_cpu(verdicts, job))

    def obstacle(changed: Job) -> Obstacle:
        if _memory_per_cpu(changed) > most_memory_per_cpu:
            return Obstacle.UNREAD_RULE
        return verdicts.of_one(changed, submitted_again=True)[0].obstacle

    if obstacle(job) is Obstacle.NONE:
        return []
    found = []
    for amounts, change in (_time(job), *sizes):
        # A rule can set a least too, so the amount that the search ends on is checked.
        small_enough = bisect_left(amounts, True, key=lambda amount: obstacle(change(amount)[0]) is not Obstacle.NONE)
        if small_enough and obstacle(change(amounts[small_enough - 1])[0]) is Obstacle.NONE:
            found.append(change(amounts[small_enough - 1])[1])
    found = [_with_time_to_submit(each, job, obstacle) for each in found]
    # A job that asks for all of a node's memory leaves none to share.
    if (
        job.needs.exclusive
        and not job.needs.all_memory
        and obstacle(replace(job, needs=replace(job.needs, exclusive=False))) is Obstacle.NONE
    ):
        found.append(Suggestion("share"))
    queues = [name for name in verdicts.observation.queues if _may_move(verdicts, job, name)]
    starting_in = [name for name in queues if obstacle(replace(job, queue=name, other_queues=())) is Obstacle.NONE]
    return found + [Suggestion("queue", queue=name) for name in starting_in[:_MOST_QUEUES]]


def _may_move(verdicts: Verdicts, job: Job, name: str) -> bool:
    queue, columns = verdicts.observation.queues[name], verdicts.fitter.columns
    if job.needs.exclusive and queue.refuses_exclusive:
        return False
    has_own_rules = queue.restricted or queue.nodes_of or queue.max_cpus_per_node
    # A job that needs no GPU is not sent to where it would be in the way of those that do.
    wastes_gpus = "gpu" not in job.request and columns.capacity("gpu")[columns.of_queue(name)].all()
    return name not in job.queues and queue.state == "open" and queue.admits(job) and not (has_own_rules or wastes_gpus)


def _memory_per_cpu(job: Job) -> float:
    return job.request.get("memory", 0) / (job.request.get("cpu") or 1)


def _most_memory_per_cpu(verdicts: Verdicts, job: Job) -> float:
    """Above this, a job is given more CPUs. Where it is not known, the running jobs show what is safe."""
    most, queues = verdicts.observation.policy.max_memory_per_cpu, verdicts.observation.queues
    if most is None or any(name in queues and queues[name].restricted for name in job.queues):
        return max((_memory_per_cpu(each) for each in verdicts.job_index.placed if each.queue == job.queue), default=0)
    return most or inf


def _with_time_to_submit(suggestion: Suggestion, job: Job, obstacle: Callable[[Job], Obstacle]) -> Suggestion:
    """A gap before a reservation or a plan shrinks while its owner types."""
    if suggestion.change != "seconds" or suggestion.amount <= 60:
        return suggestion
    longer = obstacle(replace(job, time_limit_seconds=suggestion.amount + 60))
    shrinks = longer in (Obstacle.KEPT, Obstacle.RESERVED, Obstacle.MAINTENANCE)
    return replace(suggestion, amount=suggestion.amount - 60) if shrinks else suggestion


def _time(job: Job) -> Change:
    limit = 0 if job.needs.min_seconds else min(job.time_limit_seconds or _YEAR, _YEAR)
    return range(60, limit, 60), lambda seconds: (
        replace(job, time_limit_seconds=seconds),
        Suggestion("seconds", seconds),
    )


def _sizes(job: Job) -> Iterator[Change]:
    needs, request = job.needs, job.request
    ranks, on_each = needs.ranks or 1, needs.ranks_per_node
    cpus_per_rank, gpus = request.get("cpu", 0) / ranks, ceil(request.get("gpu", 0))
    # Where one option follows from another, a change to it is no simple change to the job's totals.
    plain = "cpu" not in needs.per_node and not needs.cpus_per_gpu and (needs.ranks or needs.nodes == 1)

    def resized(
        suggestion: Suggestion,
        *,
        nodes: int = needs.nodes,
        ranks: int = ranks,
        on_each: int = on_each,
        cpus: Amount = cpus_per_rank,
    ) -> tuple[Job, Suggestion]:
        most = ranks if needs.max_nodes == needs.ranks else needs.max_nodes
        layout = replace(needs, nodes=nodes, max_nodes=most, ranks=needs.ranks and ranks, ranks_per_node=on_each)
        changed = _with(job, needs=layout, cpu=ranks * cpus)
        return changed, replace(suggestion, cpus=ceil(ranks * cpus))

    # CPUs that the scheduler has set for each rank would only be set again.
    if plain and "cpu" not in needs.per_rank:
        yield range(1, ceil(cpus_per_rank)), lambda cpus: resized(Suggestion("cpus_per_rank", cpus), cpus=cpus)
    if plain and not on_each:
        # With fewer ranks than its range of nodes, the scheduler would change the range too.
        fewest = needs.nodes if needs.max_nodes in (None, ranks) else (needs.max_nodes or 0) + 1
        yield range(fewest, ranks), lambda count: resized(Suggestion("ranks", count), ranks=count)
    if plain and on_each and ranks == on_each * needs.nodes:
        yield (
            range(1, on_each),
            lambda count: resized(Suggestion("ranks_per_node", count), ranks=count * needs.nodes, on_each=count),
        )
    if plain and ranks == (on_each or 1) * needs.nodes and not (needs.required_nodes or needs.max_nodes):
        yield (
            range(1, needs.nodes),
            lambda count: resized(Suggestion("nodes", count), nodes=count, ranks=count * (on_each or 1)),
        )
    if plain and "gpu" not in needs.per_rank and not needs.one_socket:
        least = 1 if "gpu" in needs.per_node else needs.nodes
        yield range(least, ceil(needs.per_node.get("gpu", gpus))), lambda count: _with_gpus(job, count)
    if "memory" in request and "memory" not in needs.unread and "memory_per" not in needs.unread:
        each = request["memory"] / _memory_units(job)
        amounts = [*range(128 * _MIB, _GIB, 128 * _MIB), *range(_GIB, min(ceil(each), 2**44), _GIB // 2)]
        yield [amount for amount in amounts if amount < each], lambda amount: _with_memory(job, amount)


def _memory_units(job: Job) -> Amount:
    unit = job.needs.memory_per
    return (job.needs.nodes if unit == "node" else job.request.get(unit or "")) or 1


def _with(job: Job, *, needs: Needs, **amounts: Amount) -> Job:
    """With its other totals brought into line."""
    request = job.request | amounts
    for amounts_of, count in ((needs.per_node, needs.nodes), (needs.per_rank, needs.ranks)):
        request |= {name: amount * count for name, amount in amounts_of.items() if name != "cpu" and name in request}
    changed = replace(job, needs=needs, request=request)
    if "memory" in request:
        request["memory"] = job.request["memory"] / _memory_units(job) * _memory_units(changed)
    return changed


def _with_gpus(job: Job, count: int) -> tuple[Job, Suggestion]:
    needs, kinds = job.needs, dict.fromkeys([name for name in job.request if name.partition(":")[0] == "gpu"], count)
    if "gpu" in needs.per_node:
        return _with(job, needs=replace(needs, per_node=needs.per_node | kinds)), Suggestion("gpus", count, "node")
    return _with(job, needs=needs, **kinds), Suggestion("gpus", count)


def _with_memory(job: Job, amount: int) -> tuple[Job, Suggestion]:
    request = job.request | {"memory": amount * _memory_units(job)}
    return replace(job, request=request), Suggestion("memory", amount, job.needs.memory_per)

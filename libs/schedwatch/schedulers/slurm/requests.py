"""What Slurm takes a job's options to mean."""

from functools import lru_cache
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from schedwatch.model.hostlist import count, validate
from schedwatch.model.observation import MemoryUnit, Needs, Unread
from schedwatch.model.records import Resources
from schedwatch.schedulers.records import checked
from schedwatch.schedulers.slurm.constraints import parse_constraint
from schedwatch.schedulers.slurm.licenses import parse_request as parse_licenses
from schedwatch.schedulers.slurm.tres import MEBIBYTE, parse_gres, parse_tres

# What a job can ask for that the model cannot express.
SOCKETS, TOPOLOGY, DISK = (
    "the sockets and cores that it asks for",
    "the topology that it asks for",
    "its temporary disk",
)


class Options(NamedTuple):
    """A job's options but for its totals, which differ far more often. 0 and "" are not set."""

    nodes: int = 1
    max_nodes: int = 0
    cpus: int = 0
    tasks: int = 1
    tasks_per_node: int = 0
    tasks_per_core: int = 0
    threads_per_core: int = 0
    sockets_per_node: int = 0
    min_cpus: int = 0
    gres_per_job: str = ""
    gres_per_node: str = ""
    gres_per_socket: str = ""
    gres_per_task: str = ""
    cpus_per_gres: str = ""
    memory_per_gres: str = ""
    memory_per: MemoryUnit | None = None
    # "node", "user" or "mcs".
    exclusive: str = ""
    label: str = ""
    required_nodes: str = ""
    excluded_nodes: str = ""
    constraint: str = ""
    reservation: str = ""
    licenses: str = ""
    min_seconds: int = 0
    # An option that the model cannot express, in words.
    unmodelled: str = ""
    unread: tuple[Unread, ...] = ()


def least_nodes(tres: str, options: Options) -> int:
    """The count that Slurm shows for a waiting job that can spread is a guess. Its TRES have what was asked for."""
    asked = int(_totals(tres).get("node", options.nodes)) or 1
    return asked if max(options.tasks, options.max_nodes) > asked else options.nodes


def memory_unit(tres: str, megabytes: int) -> MemoryUnit | None:
    """squeue prints one figure for --mem and --mem-per-cpu, so the total must tell. None if it fits both."""
    totals = _totals(tres)
    nodes, cpus = totals.get("node", 1), totals.get("cpu", 1)
    if not megabytes:
        return "node"
    if cpus <= nodes:
        return None
    # A large total is printed rounded.
    times = totals.get("memory", 0) / (megabytes * MEBIBYTE)
    return "cpu" if abs(times - cpus) < abs(times - nodes) else "node"


_totals = lru_cache(maxsize=256)(parse_tres)


def parse_allocation(tres: str, options: Options) -> Resources:
    """A job's totals. Without accounting `tres` lacks the GPUs, which then come from its options."""
    total = dict(_totals(tres))
    total.pop("node", None)
    if "cpu" in total:
        total["cpu"] = max(total["cpu"], options.nodes)
    for name, amount in _gres_totals(options).items():
        total[name] = max(total.get(name, 0), amount)
    return {name: checked(value, name) for name, value in total.items() if value}


@lru_cache(maxsize=4096)
def _gres_totals(options: Options) -> Resources:
    total: Resources = {}
    on_each = (options.gres_per_node, options.nodes), (options.gres_per_socket, options.nodes * _sockets(options))
    for text, times in ((options.gres_per_job, 1), *on_each, (options.gres_per_task, options.tasks)):
        for name, amount in parse_gres(text).items():
            total[name] = max(total.get(name, 0), amount * times)
    return total


def _sockets(options: Options) -> int:
    return options.sockets_per_node or 1


def parse_request(tres: str, megabytes: int | None, options: Options, waiting: bool) -> tuple[Resources, Needs]:
    """`megabytes` is the memory for each of `options.memory_per`. A waiting job's totals are for its fewest nodes."""
    if waiting and options.tasks_per_node:
        options = options._replace(nodes=max(options.nodes, ceil(options.tasks / options.tasks_per_node)))
    request = parse_allocation(tres, options)
    gpus, least_on_a_node, added_for_each = request.get("gpu", 0), options.min_cpus, 0
    if waiting and "cpu" in request:
        # Slurm adds CPUs to a job that asks for too much memory for each, and leaves its TRES as they were.
        if options.cpus > request["cpu"] and options.cpus % options.tasks == 0:
            added_for_each = options.cpus // options.tasks
        least = 0 if options.tasks_per_node else least_on_a_node * options.nodes
        request["cpu"] = checked(
            max(options.cpus or request["cpu"], least, gpus * _per_gpu(options.cpus_per_gres)), "cpu"
        )
    cpus = request.get("cpu", 0)
    if gpus and options.memory_per_gres.startswith("gres"):
        megabytes = _per_gpu(options.memory_per_gres)
        options = options._replace(memory_per="gpu", memory_per_gres="")
    elif gpus and options.memory_per_gres and waiting:
        # The site's default, which stands in for the job's own figure unless its owner gave one.
        options = options._replace(unread=(*options.unread, "memory"))
    # The least CPUs on a node follow from the tasks, unless --mincpus asks for more.
    more_cpus = least_on_a_node > max(cpus // options.tasks, 1) * (options.tasks_per_node or 1)
    needs = _needs(
        options._replace(cpus=0), min(options.tasks, int(cpus)), all_memory=megabytes == 0, more_cpus=more_cpus
    )
    if added_for_each and not needs.cpus_per_gpu:
        needs = replace(needs, per_rank=needs.per_rank | {"cpu": checked(added_for_each, "cpu")})
    if waiting and megabytes and needs.memory_per:
        times = {"node": needs.nodes, "cpu": cpus, "gpu": gpus}[needs.memory_per]
        request["memory"] = checked(megabytes * MEBIBYTE * times, "memory")
    elif needs.all_memory:
        request.pop("memory", None)
    return request, needs


def _per_gpu(text: str) -> int:
    return int(parse_gres(text).get("gpu", 0))


@lru_cache(maxsize=4096)
def _needs(options: Options, ranks: int, *, all_memory: bool, more_cpus: bool) -> Needs:
    required, excluded, unmodelled = options.required_nodes, options.excluded_nodes, options.unmodelled
    try:
        validate(required)
        validate(excluded)
    except ValueError:
        # Its owner wrote them, and must not be able to make the cluster look unreadable.
        required, excluded, unmodelled = "", "", "the nodes that it names"
    if (constraint := parse_constraint(options.constraint)) is None:
        unmodelled = f"its constraint {options.constraint}"
    if options.sockets_per_node > 1:
        unmodelled = SOCKETS
    licenses = parse_licenses(options.licenses)
    on_sockets = {name: amount * _sockets(options) for name, amount in parse_gres(options.gres_per_socket).items()}
    per_node, per_rank = on_sockets | parse_gres(options.gres_per_node), dict(parse_gres(options.gres_per_task))
    if cpus_per_gpu := _per_gpu(options.cpus_per_gres):
        per_rank["cpu"] = 1 if more_cpus else max(1, options.min_cpus // (options.tasks_per_node or 1))
    if more_cpus:
        per_node["cpu"] = options.min_cpus
    if options.tasks_per_node > options.tasks and options.gres_per_job:
        unmodelled = "more tasks on a node than it has"
    if options.exclusive == "node" and "shard" in per_node:
        unmodelled = "shards on whole nodes"
    if options.exclusive == "mcs" and not options.label:
        unmodelled = "sharing by an MCS label that it lacks"
    # From 23.02, a list of more nodes than the job needs is a choice.
    choice = bool(required) and count(required) > options.nodes
    return Needs(
        nodes=checked(options.nodes, "the number of nodes"),
        may_spread=options.max_nodes != options.nodes,
        max_nodes=checked(options.max_nodes, "the most nodes") if options.max_nodes > options.nodes else None,
        ranks=checked(ranks, "the number of tasks"),
        ranks_per_node=checked(options.tasks_per_node, "the tasks on a node"),
        per_node={name: checked(amount, name) for name, amount in per_node.items()},
        per_rank={name: checked(amount, name) for name, amount in per_rank.items()},
        cpus_per_gpu=checked(cpus_per_gpu, "the CPUs for a GPU"),
        memory_per_gpu=checked(_per_gpu(options.memory_per_gres) * MEBIBYTE, "the memory for a GPU"),
        one_socket=bool(on_sockets),
        memory_per=options.memory_per,
        all_memory=all_memory,
        rank_per_core=options.tasks_per_core == 1,
        one_cpu_per_core=options.threads_per_core == 1,
        exclusive=options.exclusive == "node",
        user_exclusive=options.exclusive == "user",
        exclusive_label=options.label if options.exclusive == "mcs" else "",
        required_nodes="" if choice else required,
        allowed_nodes=required if choice else "",
        excluded_nodes=excluded,
        features=constraint.options if constraint else (),
        same_features=bool(constraint and constraint.same),
        min_seconds=checked(options.min_seconds, "the least time") or None,
        reservation=options.reservation,
        licenses=licenses.licenses,
        unmodelled=unmodelled or licenses.unmodelled,
        unread=options.unread,
    )

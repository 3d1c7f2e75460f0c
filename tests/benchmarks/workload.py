"""What the users of a generated cluster ask for."""

from functools import cache
from itertools import accumulate

from schedwatch.model.observation import Needs

MIB, GIB, HOUR = 2**20, 2**30, 3600
USERS = 800
# The busiest user has a seventh of the jobs, and most have one in a thousand or fewer.
_USER_WEIGHTS = list(accumulate(1 / place for place in range(1, USERS + 1)))
TIME_LIMITS = {HOUR // 2: 8, HOUR: 16, 2 * HOUR: 12, 4 * HOUR: 18, 8 * HOUR: 12, 12 * HOUR: 12, 24 * HOUR: 14}
TIME_LIMITS |= {48 * HOUR: 5, 96 * HOUR: 3}
_CPUS = {1: 20, 2: 8, 4: 14, 6: 2, 8: 16, 12: 4, 16: 22, 24: 3, 32: 11}


def pick(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


def draw_user(rng):
    return rng.choices(range(USERS), cum_weights=_USER_WEIGHTS)[0]


def account_of(user):
    return f"project{user // 8}"


@cache
def _needs(nodes, ranks, on_each, gpus, memory_per):
    per_node = {"gpu": gpus} if gpus else {}
    spread = nodes == 1 and ranks > 1
    return Needs(
        nodes=nodes, ranks=ranks, ranks_per_node=on_each, per_node=per_node, memory_per=memory_per, may_spread=spread
    )


def draw_request(rng, has_gpus):
    """A job's totals and needs: one task of several CPUs, several tasks of one, or such tasks on each of several nodes."""
    nodes, cpus = 1, pick(rng, _CPUS)
    if rng.random() < 0.04:
        nodes, cpus = pick(rng, {2: 10, 4: 6, 8: 3, 16: 1}), rng.choice((4, 8, 16))
    gpus = pick(rng, {1: 6, 2: 3, 4: 1}) if has_gpus else 0
    ranks = nodes * cpus if nodes > 1 or (not gpus and rng.random() < 0.25) else 1
    own_size = rng.random() < 0.2
    memory = rng.randrange(500, 5000 * cpus) * MIB if own_size else cpus * rng.choice((1, 2, 2, 4)) * GIB
    request = {"cpu": nodes * cpus, "memory": nodes * memory} | ({"gpu": nodes * gpus} if gpus else {})
    return request, _needs(nodes, ranks, cpus if nodes > 1 else 0, gpus, "node" if own_size else "cpu")

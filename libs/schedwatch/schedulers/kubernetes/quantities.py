"""Kubernetes' amounts, and what a pod asks for in all."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache

from schedwatch.model.records import Amount, Resources
from schedwatch.schedulers.kubernetes.objects import (
    Container,
    ContainerStatus,
    PodSpec,
    PodStatus,
    Quantities,
    condition,
)
from schedwatch.schedulers.records import LARGEST

_QUANTITY = re.compile(r"\+?(\d+\.?\d*|\.\d+)(?:([eE][+-]?\d{1,5})|([KMGTPE]i|[numkMGTPE]))?")
_SCALE = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_NO_STATUS = PodStatus()


@lru_cache(maxsize=1024)
def specific_name(name: str) -> str:
    """Each vendor's GPUs are a kind of their own: `gpu:nvidia`."""
    domain, _, device = name.rpartition("/")
    if domain == "gpu.intel.com" and device in ("i915", "xe"):
        return f"gpu:intel-{device}"
    return f"gpu:{domain.removesuffix('.com')}" if domain and device == "gpu" else name


def with_gpu_total(resources: Resources) -> Resources:
    kinds = [amount for name, amount in resources.items() if name.startswith("gpu:")]
    return resources | {"gpu": min(sum(kinds), LARGEST)} if kinds else resources


def times(resources: Resources, count: int) -> Resources:
    return total([{name: amount * count for name, amount in resources.items()}])


def tidy(amount: float | Decimal) -> Amount:
    rounded = min(round(float(amount), 3), LARGEST)
    return int(rounded) if rounded == int(rounded) else rounded


@lru_cache(maxsize=4096)
def parse_quantity(text: str | int) -> Amount:
    if not (match := _QUANTITY.fullmatch(str(text))):
        raise ValueError(f"{str(text)[:40]!r} is not a quantity")
    return tidy(Decimal(match[1] + (match[2] or "")) * _SCALE[match[3] or ""])


def parse_resources(quantities: Quantities) -> Resources:
    """Without the total of GPUs. Do not change what it gives."""
    return _parse_resources(*quantities.items())


@lru_cache(maxsize=4096)
def _parse_resources(*quantities: tuple[str, str | int]) -> Resources:
    return total({specific_name(name): parse_quantity(text)} for name, text in quantities)


def total(parts: Iterable[Mapping[str, Amount]]) -> Resources:
    summed: Resources = {}
    for part in parts:
        for name, amount in part.items():
            summed[name] = summed.get(name, 0) + amount
    return {name: each if type(each) is int and each < LARGEST else tidy(each) for name, each in summed.items() if each}


def _largest(first: Resources, second: Resources) -> Resources:
    return first | {name: max(amount, first.get(name, 0)) for name, amount in second.items()}


def effective_request(spec: PodSpec, status: PodStatus = _NO_STATUS) -> Resources:
    """As the scheduler counts it: the most that the pod holds at any stage of its life, and its overhead."""
    statuses = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}

    def granted(wanted: Quantities, given: ContainerStatus | PodStatus | None) -> Resources:
        """While a pod is being resized, the largest figure counts, unless its node has refused that for good."""
        asked = parse_resources(wanted)
        if not (given and given.resources) or wanted == given.resources.requests == (
            given.allocated_resources or wanted
        ):
            return asked
        held = _largest(parse_resources(given.resources.requests), parse_resources(given.allocated_resources))
        resize = condition(status.conditions, "PodResizePending")
        return held if "Infeasible" in (status.resize, resize and resize.reason) else _largest(asked, held)

    def asks(container: Container) -> Resources:
        # In a template, a limit has not yet been copied to a request that is missing.
        wanted = container.resources.limits | container.resources.requests
        return granted(wanted, statuses.get(container.name))

    sidecars: list[Resources] = []
    starting: Resources = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars.append(asks(container))
        else:
            starting = _largest(starting, total([*sidecars, asks(container)]))
    request = total([*map(asks, spec.containers), *sidecars, {"pods": 1}])
    if starting:
        request = _largest(request, starting)
    if whole := spec.resources.requests:
        request |= {name: amount for name, amount in granted(whole, status).items() if name in whole}
    return with_gpu_total(total([request, parse_resources(spec.overhead)]) if spec.overhead else request)

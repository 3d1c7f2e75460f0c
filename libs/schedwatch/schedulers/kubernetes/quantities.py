"""Kubernetes' amounts, and what a pod asks for in all."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache

from schedwatch.model.records import Amount, Resources
from schedwatch.schedulers.kubernetes.objects import Container, Pod, Quantities
from schedwatch.schedulers.records import LARGEST

_QUANTITY = re.compile(r"\+?(\d+\.?\d*|\.\d+)(?:([eE][+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?")
_SCALE = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def resource_name(name: str) -> str:
    return "gpu" if name.endswith("/gpu") else name


def tidy(amount: float | Decimal) -> Amount:
    rounded = min(round(float(amount), 3), LARGEST)
    return int(rounded) if rounded == int(rounded) else rounded


@lru_cache(maxsize=4096)
def parse_quantity(text: str | int) -> Amount:
    if not (match := _QUANTITY.fullmatch(str(text))):
        raise ValueError(f"{str(text)[:40]!r} is not a quantity")
    return tidy(Decimal(match[1] + (match[2] or "")) * _SCALE[match[3] or ""])


def parse_resources(quantities: Quantities) -> Resources:
    return total({resource_name(name): parse_quantity(text)} for name, text in quantities.items())


def total(parts: Iterable[Mapping[str, Amount]]) -> Resources:
    summed: Resources = {}
    for part in parts:
        for name, amount in part.items():
            summed[name] = summed.get(name, 0) + amount
    return {name: min(each if isinstance(each, int) else tidy(each), LARGEST) for name, each in summed.items() if each}


def _largest(first: Resources, second: Resources) -> Resources:
    return first | {name: max(amount, first.get(name, 0)) for name, amount in second.items()}


def effective_request(pod: Pod) -> Resources:
    """As the scheduler counts it: the most that the pod holds at any stage of its life, and its overhead."""
    spec = pod.spec
    # While a pod is being resized, the larger of the old and the new figure counts.
    granted = {status.name: status.resources.requests for status in pod.status.container_statuses}

    def asks(container: Container) -> Resources:
        wanted, held = container.resources.requests, granted.get(container.name)
        asked = parse_resources(wanted)
        return _largest(asked, parse_resources(held)) if held and held != wanted else asked

    sidecars: list[Resources] = []
    starting: Resources = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars.append(asks(container))
        else:
            starting = _largest(starting, total([*sidecars, asks(container)]))
    request = _largest(total([*map(asks, spec.containers), *sidecars]), starting)
    return total([request | parse_resources(spec.resources.requests), parse_resources(spec.overhead), {"pods": 1}])

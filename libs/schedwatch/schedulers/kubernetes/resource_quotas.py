"""ResourceQuotas, and whether one of them keeps a Job's next pod from being created."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Raw

from schedwatch.model import words
from schedwatch.model.reasons import Reason
from schedwatch.model.records import Amount, Resources
from schedwatch.schedulers.kubernetes.objects import Metadata, PodSpec, Quantities, Wire
from schedwatch.schedulers.kubernetes.quantities import parse_quantity, parse_resources, specific_name, tidy, total
from schedwatch.schedulers.records import record_decoder

RESOURCE_QUOTAS = "/api/v1/resourcequotas"

_LIMITS = "limits."


class _Spec(Wire, frozen=True):
    hard: Quantities = {}
    scopes: list[str] = []
    scope_selector: Wire | None = None


class _Status(Wire, frozen=True):
    used: Quantities = {}


class _ResourceQuota(Wire, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


class Cap(NamedTuple):
    """One line of a ResourceQuota. `resource` is named as in a job's request, or is that after `limits.`."""

    quota: str
    resource: str
    allowed: Amount
    used: Amount


_decode_quota = record_decoder(_ResourceQuota)


def read_resource_quota(raw: Raw) -> tuple[Cap, ...]:
    """One that has scopes holds only for some pods, and is left to the events."""
    quota = _decode_quota(raw)
    if quota.spec.scopes or quota.spec.scope_selector is not None:
        return ()
    return tuple(
        Cap(
            quota.metadata.name,
            specific_name(name.removeprefix("requests.").removeprefix("count/")),
            parse_quantity(allowed),
            parse_quantity(quota.status.used.get(name, 0)),
        )
        for name, allowed in quota.spec.hard.items()
    )


def limits_of(spec: PodSpec) -> Resources:
    """The least that a pod counts for against `limits.cpu` and the like."""
    summed = total(parse_resources(each.resources.limits) for each in spec.containers)
    return {_LIMITS + name: amount for name, amount in summed.items()}


def why_over_quota(caps: Iterable[Cap], charged: Resources) -> Reason | None:
    """`charged` is one pod's request, with its `limits_of`."""
    # What waiting cannot help comes first.
    return min(_refusals(caps, charged), key=lambda reason: (reason.code != "bad_resreq", reason.detail), default=None)


def _refusals(caps: Iterable[Cap], charged: Resources) -> Iterator[Reason]:
    for quota, name, allowed, used in caps:
        if (needed := charged.get(name, 0)) and tidy(used + needed) > allowed:
            resource = name.removeprefix(_LIMITS)
            most = words.amount(resource, allowed) + (" in limits" if name != resource else "")
            figures = f"{words.quantity(resource, used)} in use, and a pod needs {words.quantity(resource, needed)}"
            detail = f"ResourceQuota {quota[:63]} allows {most}, with {figures}"
            yield Reason("bad_resreq" if needed > allowed else "limit_global", inferred=True, detail=detail)

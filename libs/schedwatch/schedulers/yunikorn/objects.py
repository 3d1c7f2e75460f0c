"""The fields of YuniKorn's replies that are read. It leaves out whatever is zero, false or empty."""

from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Annotated

from msgspec import Meta, Struct, field

from schedwatch.model.records import Resources, Whole
from schedwatch.model.times import EARLIEST
from schedwatch.schedulers.kubernetes.quantities import specific_name, tidy, with_gpu_total
from schedwatch.schedulers.records import LARGEST, node_name

Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Amounts = dict[str, Int64] | None
# Up to 1.6, those of users and groups are under the key "Resources".
WrappedAmounts = dict[str, Int64 | Amounts] | None
_FIRST_TIME, _END_OF_TIME = int(EARLIEST.timestamp()) * 10**9, 2**63


class Wire(Struct, rename="camel", gc=False):
    pass


class Partition(Wire):
    """A set of nodes, with its own tree of queues."""

    name: str
    state: str = "Active"


class YuniNode(Wire, kw_only=True):
    """A node, with its allocations."""

    name: str = field(name="nodeID")
    capacity: Amounts = None
    allocated: Amounts = None
    occupied: Amounts = None
    attributes: dict[str, str] | None = None
    schedulable: bool = False
    is_reserved: bool = False

    def __post_init__(self) -> None:
        node_name(self.name)


class YuniQueue(Wire, kw_only=True):
    """A queue, with those beneath it."""

    path: str = field(name="queuename")
    status: str = "Active"
    max_resource: Amounts = None
    allocated_resource: Amounts = None
    max_running_apps: int = 0
    running_apps: int = 0
    allocating_accepted_apps: list[str] | None = None
    children: list["YuniQueue"] | None = None


class LogEntry(Wire):
    message: str = ""
    last_occurrence: int = 0
    count: Whole = 0


class Tags(Wire):
    namespace: str = field(name="kubernetes.io/meta/namespace", default="")
    pod: str = field(name="kubernetes.io/meta/podName", default="")


class Ask(Wire):
    """A request, or an allocation once it has a node."""

    allocation_key: str
    resource: Amounts = None
    request_time: int = 0
    allocation_time: int = 0
    priority: str = "0"
    allocation_tags: Tags | None = None
    node_id: str = ""
    required_node_id: str = ""
    placeholder: bool = False
    task_group_name: str = ""
    allocation_log: list[LogEntry] | None = None


class Application(Wire, kw_only=True):
    """A group of requests that are submitted together."""

    id: str = field(name="applicationID")
    queue_name: str
    user: str = ""
    application_state: str = ""
    submission_time: int = 0
    requests: list[Ask] | None = None
    allocations: list[Ask] | None = None


class QueueUsage(Wire, dict=True, gc=True):
    """What a user or a group holds in one queue, and may hold."""

    queue_path: str = ""
    resource_usage: WrappedAmounts = None
    max_resources: WrappedAmounts = None
    max_applications: int = 0
    running_applications: list[str] | None = None
    children: list["QueueUsage"] | None = None

    @property
    def used(self) -> Amounts:
        return _unwrapped(self.resource_usage)

    @property
    def most(self) -> Amounts:
        return _unwrapped(self.max_resources)

    @cached_property
    def running(self) -> frozenset[str]:
        return frozenset(self.running_applications or ())


class UserUsage(Wire):
    """What one user holds, by queue."""

    user_name: str
    queues: QueueUsage = field(default_factory=QueueUsage)
    # By application, the group that it is counted against.
    groups: dict[str, str] | None = None


class GroupUsage(Wire):
    """What one group holds, by queue. Only groups that have limits are listed."""

    group_name: str
    queues: QueueUsage = field(default_factory=QueueUsage)


class Check(Struct, rename="pascal"):
    succeeded: bool = False
    name: str = ""
    diagnosis_message: str = ""


class Health(Struct, rename="pascal"):
    """The scheduler's checks of itself."""

    health_checks: list[Check]


def _unwrapped(amounts: WrappedAmounts) -> Amounts:
    inner = (amounts or {}).get("Resources")
    return inner if isinstance(inner, dict) else {k: v for k, v in (amounts or {}).items() if isinstance(v, int)}


def resources(amounts: Amounts) -> Resources:
    """Equal ones are mostly one object."""
    return _resources(*amounts.items()) if amounts else {}


@lru_cache(maxsize=65536)
def _resources(*amounts: tuple[str, int]) -> Resources:
    return with_gpu_total(by_name(dict(amounts)))


def by_name(amounts: Amounts) -> Resources:
    """Without the total of GPUs: a quota on one vendor's is none on another's."""
    found: Resources = {}
    for name, amount in (amounts or {}).items():
        key, value = ("cpu", tidy(amount / 1000)) if name == "vcore" else (specific_name(name), amount)
        found[key] = min(found.get(key, 0) + max(value, 0), LARGEST)
    return found


def instant(nanoseconds: int) -> datetime | None:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC) if _FIRST_TIME <= nanoseconds < _END_OF_TIME else None

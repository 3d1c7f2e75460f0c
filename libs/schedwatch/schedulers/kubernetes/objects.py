"""The fields of nodes and pods that are read. A pod's environment is not among them, so it is never kept."""

from msgspec import Struct, field

from schedwatch.model.records import Instant, Signed

Quantities = dict[str, str | int]


class Wire(Struct, rename="camel", gc=False, frozen=True):
    pass


class Owner(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


class Metadata(Wire, frozen=True):
    name: str
    namespace: str = ""
    creation_timestamp: Instant | None = None
    deletion_timestamp: Instant | None = None
    owner_references: list[Owner] = []


class NodeMetadata(Metadata, frozen=True):
    labels: dict[str, str] = {}


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Instant | None = None


class Taint(Wire, frozen=True):
    """A mark on a node that keeps pods off it."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: Instant | None = None


class NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Wire, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: list[Condition] = []


class KubeNode(Wire, frozen=True):
    """A Node object."""

    metadata: NodeMetadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Requests(Wire, frozen=True):
    requests: Quantities = {}


class Port(Wire, frozen=True):
    host_port: int = 0


class Container(Wire, frozen=True):
    """A container of a pod."""

    name: str = ""
    resources: Requests = Requests()
    restart_policy: str = ""
    ports: list[Port] = []


class Expression(Wire, frozen=True):
    """One condition on a node's labels or fields."""

    key: str
    operator: str
    values: tuple[str, ...] = ()


class Term(Wire, frozen=True):
    """Conditions that a node must all meet."""

    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(name="requiredDuringSchedulingIgnoredDuringExecution", default=None)


class PodAffinity(Wire, frozen=True):
    required: list[Wire] = field(name="requiredDuringSchedulingIgnoredDuringExecution", default_factory=list)


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Toleration(Wire, frozen=True):
    """A pod's leave to ignore a taint."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Volume(Wire, frozen=True):
    persistent_volume_claim: Wire | None = None
    ephemeral: Wire | None = None


class PodSpec(Wire, frozen=True):
    """What a pod asks for."""

    containers: list[Container]
    init_containers: list[Container] = []
    resources: Requests = Requests()
    overhead: Quantities = {}
    node_name: str = ""
    priority: Signed = 0
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: list[Wire] = []
    topology_spread_constraints: list[Wire] = []
    resource_claims: list[Wire] = []
    volumes: list[Volume] = []


class StateDetails(Wire, frozen=True):
    """The details of a container that waits or has ended."""

    reason: str = ""
    exit_code: Signed = 0
    signal: Signed = 0
    finished_at: Instant | None = None


class ContainerState(Wire, frozen=True):
    waiting: StateDetails | None = None
    terminated: StateDetails | None = None


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    resources: Requests = Requests()


class PodStatus(Wire, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    start_time: Instant | None = None
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class Pod(Wire, frozen=True):
    """A Pod object."""

    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()


def condition(conditions: list[Condition], kind: str) -> Condition | None:
    return next((each for each in conditions if each.type == kind), None)

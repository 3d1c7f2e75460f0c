"""The fields of Kueue's queues that are read, in v1beta2 and in v1beta1."""

from schedwatch.schedulers.kubernetes.objects import Condition, Metadata, Taint, Toleration, Wire

Quantity = str | int


class ResourceQuota(Wire, frozen=True):
    name: str
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Wire, frozen=True):
    name: str
    resources: list[ResourceQuota] = []


class ResourceGroup(Wire, frozen=True):
    """A pod set takes all of these resources from one of the flavors."""

    covered_resources: list[str] = []
    flavors: list[FlavorQuotas] = []


class Named(Wire, frozen=True):
    name: str = ""


class CheckStrategy(Wire, frozen=True):
    admission_checks: list[Named] = []


class QueueSpec(Wire, frozen=True):
    """Of a ClusterQueue or a Cohort."""

    resource_groups: list[ResourceGroup] = []
    cohort_name: str = ""
    cohort: str = ""
    parent_name: str = ""
    queueing_strategy: str = ""
    stop_policy: str = "None"
    admission_checks: list[str] = []
    admission_checks_strategy: CheckStrategy = CheckStrategy()

    @property
    def parent(self) -> str:
        return self.cohort_name or self.cohort or self.parent_name


class ResourceUse(Wire, frozen=True):
    name: str
    total: Quantity = 0


class FlavorUse(Wire, frozen=True):
    name: str
    resources: list[ResourceUse] = []


class QueueStatus(Wire, frozen=True):
    conditions: list[Condition] = []
    # With the Workloads that still wait for an admission check.
    flavors_reservation: list[FlavorUse] = []


class QuotaHolder(Wire, frozen=True):
    """A ClusterQueue or a Cohort."""

    metadata: Metadata
    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()


class LocalQueueSpec(Wire, frozen=True):
    cluster_queue: str = ""
    stop_policy: str = "None"


class LocalQueue(Wire, frozen=True):
    spec: LocalQueueSpec = LocalQueueSpec()


class FlavorSpec(Wire, frozen=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


class ResourceFlavor(Wire, frozen=True):
    spec: FlavorSpec = FlavorSpec()


class CheckSpec(Wire, frozen=True):
    controller_name: str = ""


class AdmissionCheck(Wire, frozen=True):
    spec: CheckSpec = CheckSpec()

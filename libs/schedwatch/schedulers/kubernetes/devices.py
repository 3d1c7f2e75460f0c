"""GPUs that are given out through claims (dynamic resource allocation), and that nodes therefore do not list."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Raw, field

from schedwatch.model.changes import compare
from schedwatch.model.records import Resources, Whole
from schedwatch.schedulers.kubernetes.objects import Wire
from schedwatch.schedulers.kubernetes.quantities import total
from schedwatch.schedulers.records import record_decoder

SLICES, CLAIMS = (f"/apis/resource.k8s.io/v1/{kind}" for kind in ("resourceslices", "resourceclaims"))


class _Attribute(Wire, frozen=True):
    string: str = "gpu"


class _Attributes(Wire, frozen=True):
    # A driver also lists the parts into which a GPU can be cut.
    type: _Attribute = _Attribute()


class _Device(Wire, frozen=True):
    name: str
    attributes: _Attributes = _Attributes()


class _Pool(Wire, frozen=True):
    name: str = ""


class _SliceSpec(Wire, frozen=True):
    driver: str = ""
    pool: _Pool = _Pool()
    node_name: str = ""
    devices: list[_Device] = []


class _Slice(Wire, frozen=True):
    spec: _SliceSpec


class _Exactly(Wire, frozen=True):
    device_class_name: str = ""
    count: Whole = 1
    admin_access: bool = False


class _Request(Wire, frozen=True):
    exactly: _Exactly = _Exactly()


class _Result(Wire, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    share_id: str = field(name="shareID", default="")


class _Devices(Wire, frozen=True):
    requests: list[_Request] = []
    results: list[_Result] = []


class _WithDevices(Wire, frozen=True):
    devices: _Devices = _Devices()


class _ClaimStatus(Wire, frozen=True):
    allocation: _WithDevices | None = None


class _Claim(Wire, frozen=True):
    spec: _WithDevices = _WithDevices()
    status: _ClaimStatus = _ClaimStatus()


# A GPU's kind of resource, its pool and its name.
Gpu = tuple[str, str, str]


class Slice(NamedTuple):
    node: str
    gpus: tuple[Gpu, ...]


class Claim(NamedTuple):
    """It wants GPUs until it has been given some. It holds only those that no other claim can share."""

    wanted: Resources
    held: tuple[Gpu, ...]


_decode_slice, _decode_claim = record_decoder(_Slice), record_decoder(_Claim)


def _kind(driver: str) -> str:
    """Of a driver such as `gpu.nvidia.com`, whose class of whole GPUs has the same name. Empty for any other."""
    return f"gpu:{driver.removeprefix('gpu.').removesuffix('.com')}" if driver.startswith("gpu.") else ""


def read_slice(raw: Raw) -> Slice:
    spec = _decode_slice(raw).spec
    whole = (each for each in spec.devices if _kind(spec.driver) and each.attributes.type.string == "gpu")
    return Slice(spec.node_name, tuple((_kind(spec.driver), spec.pool.name, each.name) for each in whole))


def read_claim(raw: Raw) -> Claim:
    claim = _decode_claim(raw)
    if allocation := claim.status.allocation:
        own = (each for each in allocation.devices.results if not (each.admin_access or each.share_id))
        return Claim({}, tuple((kind, each.pool, each.device) for each in own if (kind := _kind(each.driver))))
    asked = (each.exactly for each in claim.spec.devices.requests if not each.exactly.admin_access)
    return Claim(total({kind: each.count} for each in asked if (kind := _kind(each.device_class_name))), ())


class Devices:
    """Which node has which of these GPUs, and which are taken."""

    def __init__(self) -> None:
        self._slices: Mapping[str, Slice] = {}
        self._claims: Mapping[str, Claim] = {}
        self._of_node: dict[str, set[Gpu]] = {}
        self._node_of: dict[Gpu, str] = {}
        self._held: Counter[Gpu] = Counter()
        self.kinds: frozenset[str] = frozenset()

    def update(self, slices: Mapping[str, Slice], claims: Mapping[str, Claim]) -> set[str]:
        """Gives the nodes whose figures may have changed."""
        touched: set[str] = set()
        if any(compare(self._slices, slices)):
            before, self._node_of = self._of_node, {gpu: each.node for each in slices.values() for gpu in each.gpus}
            self._of_node = defaultdict(set)
            for gpu, node in self._node_of.items():
                self._of_node[node].add(gpu)
            self.kinds = frozenset(kind for kind, _, _ in self._node_of)
            touched.update(*compare(before, self._of_node))
        changed, removed = compare(self._claims, claims)
        gone = [gpu for key in (*changed, *removed) if key in self._claims for gpu in self._claims[key].held]
        come = [gpu for claim in changed.values() for gpu in claim.held]
        self._held.update(come)
        self._held.subtract(gone)
        for gpu in gone:
            if not self._held[gpu]:
                del self._held[gpu]
        self._slices, self._claims = slices, claims
        return touched | {self._node_of[gpu] for gpu in (*gone, *come) if gpu in self._node_of}

    def on_node(self, name: str) -> tuple[Resources, Resources]:
        """What it has, and what is held of that."""
        gpus = self._of_node.get(name, ())
        return total({gpu[0]: 1} for gpu in gpus), total({gpu[0]: 1} for gpu in gpus if gpu in self._held)

    def wanted_by(self, claims: Iterable[str]) -> Resources:
        """Only of kinds that some slice shows: a class of that name may have another driver behind it."""
        wanted = total(self._claims[key].wanted for key in claims if key in self._claims)
        return {kind: count for kind, count in wanted.items() if kind in self.kinds}

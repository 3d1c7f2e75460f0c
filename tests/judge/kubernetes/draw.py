"""Random nodes and pods. A request is a Pod object without a name."""

from copy import deepcopy

from tests.support import kube

NAMESPACES = ("red", "green")
GPUS, DEVICE, HUGE_PAGES = ("nvidia.com/gpu", "amd.com/gpu"), "example.com/fpga", "hugepages-2Mi"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
LABELS = {ZONE: ("a", "b", "c"), "disk": ("ssd", "hdd", ""), "generation": ("2", "3", "05", "10", "1_0", "new")}
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
TAINTS = (("team", "red"), ("team", "green"), ("spot", ""), ("node.kubernetes.io/role", "infra"))
# By the name in its taint, a condition that is bad, and that condition's status.
ILLS = {
    "not-ready": ("Ready", "False"),
    "unreachable": ("Ready", "Unknown"),
    "disk-pressure": ("DiskPressure", "True"),
    "memory-pressure": ("MemoryPressure", "True"),
}
OVERHEAD = {"cpu": 0.25, "memory": 120 * 2**20}
PRIORITIES = {"low": -10, "high": 1000}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def draw_node(rng, name):
    labels = {key: rng.choice(values) for key, values in LABELS.items() if rng.random() < 0.8}
    tainted = rng.sample(TAINTS[rng.randrange(2) :: 2], rng.choices((0, 1, 2), (14, 5, 1))[0])
    taints = [{"key": key, "value": value, "effect": rng.choice(EFFECTS)} for key, value in tainted]
    room = {
        "cpu": rng.choice(("2", "3920m", "4", "8", "15890m", "16")),
        "memory": rng.choice(("4Gi", "8Gi", "16G", "32505856Ki", "64Gi")),
        "pods": rng.choice(("2", "4", "110", "110")),
        "ephemeral-storage": rng.choice(("20Gi", "95491281146")),
    }
    extras = {rng.choice(GPUS): (0.5, "1", "2", "4"), DEVICE: (0.25, "0", "1", "3"), HUGE_PAGES: (0.4, "0", "1Gi")}
    room |= {key: rng.choice(amounts) for key, (odds, *amounts) in extras.items() if rng.random() < odds}
    node = kube.node(name, labels=labels | {HOST: name}, taints=taints)
    node["status"] |= {"allocatable": room, "capacity": room | {"memory": "66Gi"}}
    return node


def draw_fault(rng, healthy):
    """The node as it is now. The lab has no controllers, so this adds the taints that they would."""
    node = deepcopy(healthy)
    spec, status = node["spec"], node["status"]
    fault = rng.choices((None, "unschedulable", "lost GPU", *ILLS), (30, 4, 3, 2, 1, 1, 1))[0]
    if fault == "lost GPU":
        status["allocatable"] |= {key: str(int(count) - 1) for key, count in status["capacity"].items() if key in GPUS}
    elif fault:
        kind, value = ILLS.get(fault, ("", ""))
        effects = EFFECTS[: 2 if kind == "Ready" else 1]
        spec["taints"] += [{"key": f"node.kubernetes.io/{fault}", "effect": effect} for effect in effects]
        if kind:
            others = [each for each in status["conditions"] if each["type"] != kind]
            status["conditions"] = [*others, {"type": kind, "status": value}]
        else:
            spec["unschedulable"] = True
    return node


def draw_pod(rng, nodes, *, small=False):
    def sometimes(odds):
        return rng.random() < odds / (2 if small else 1)

    # Too many large ones would fit nowhere, which is the easiest thing to tell.
    sizes = [small or rng.random() < 0.5 for _ in range(rng.choice((1, 1, 1, 2)))]
    spec = {"containers": [draw_container(rng, f"main{n}", is_small) for n, is_small in enumerate(sizes)]}
    if sometimes(0.25):
        stages = [{"restartPolicy": "Always"} if rng.random() < 0.5 else {} for _ in range(rng.randint(1, 3))]
        spec["initContainers"] = [draw_container(rng, f"init{n}", bool(how)) | how for n, how in enumerate(stages)]
    if sometimes(0.15):
        spec["resources"] = draw_amounts(rng, {"cpu": ("2", "4", "7500m"), "memory": ("4Gi", "12Gi")}, {})
    if sometimes(0.12):
        spec["runtimeClassName"] = "sandbox"
    if rng.random() < 0.2:
        spec["priorityClassName"] = rng.choice(list(PRIORITIES))
    if sometimes(0.15):
        spec["nodeSelector"] = {key: rng.choice(LABELS[key]) for key in rng.sample(list(LABELS), rng.choice((1, 1, 2)))}
    if sometimes(0.3):
        terms = [draw_term(rng, nodes) for _ in range(rng.choice((1, 1, 1, 2, 3)))]
        spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    elif sometimes(0.1):
        wish = {"weight": 1, "preference": {"matchExpressions": [draw_expression(rng)]}}
        spec["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}
    if rng.random() < 0.45:
        spec["tolerations"] = [draw_toleration(rng) for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.1:
        add_rule_between_pods(rng, spec)
    return {"metadata": {"labels": {"app": rng.choice(("web", "db", "batch"))}}, "spec": spec}


def draw_container(rng, name, small):
    shared = {
        "cpu": ("100m", "0.5", "1", "2") if small else ("0", "250m", "1", "1500m", "2", "3", "4", "7", "12"),
        "memory": ("64Mi", "1Gi", "2e9", "3Gi") if small else ("500M", "1Gi", "2Gi", "4Gi", "7.5Gi", "14Gi", "40Gi"),
    }
    if rng.random() < 0.15:
        shared["ephemeral-storage"] = ("1Gi", "12Gi", "50G")
    whole = {rng.choice(GPUS): (0.15, "1", "1", "1", "2"), DEVICE: (0.05, "0", "1", "2"), HUGE_PAGES: (0.06, "512Mi")}
    devices = {key: rng.choice(amounts) for key, (odds, *amounts) in whole.items() if rng.random() < odds}
    resources = {} if rng.random() < 0.08 else draw_amounts(rng, shared, devices)
    return {"name": name, "image": "none", "resources": resources}


def draw_amounts(rng, choices, devices):
    """The server takes a limit for the request that is missing."""
    amounts = {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.85}
    return rng.choice(
        (
            {"requests": amounts, "limits": devices},
            {"requests": amounts, "limits": devices | {"memory": "500Gi"} if "memory" in amounts else devices},
            {"limits": amounts | devices},
        )
    )


def draw_term(rng, nodes):
    term = {}
    if rng.random() < 0.8:
        term["matchExpressions"] = [draw_expression(rng) for _ in range(rng.choice((1, 1, 2)))]
    if rng.random() < (0.15 if term else 0.7):
        name = rng.choice([*nodes, "gone"])
        term["matchFields"] = [
            {"key": "metadata.name", "operator": rng.choice(("In", "In", "NotIn")), "values": [name]}
        ]
    return term


def draw_expression(rng):
    key, operator = rng.choice(list(LABELS)), rng.choice(("In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"))
    if operator in ("Gt", "Lt"):
        return {"key": "generation", "operator": operator, "values": [rng.choice(("2", "4", "5", "11"))]}
    values = rng.sample(LABELS[key], rng.randint(1, 2)) if operator.endswith("In") else []
    return {"key": key, "operator": operator, "values": values}


def draw_toleration(rng):
    (key, value), ill = rng.choice(TAINTS), rng.choice(("unschedulable", *ILLS))
    forms = (
        {"key": key, "value": value},
        {"key": key, "operator": "Exists"},
        {"key": f"node.kubernetes.io/{ill}", "operator": "Exists"},
        {"operator": "Exists"},
    )
    return rng.choices(forms, (5, 5, 1, 1))[0] | {"effect": rng.choice(("", "", "", *EFFECTS))}


def add_rule_between_pods(rng, spec):
    """Those that schedwatch does not work out."""
    others = {"labelSelector": {"matchLabels": {"app": rng.choice(("web", "db"))}}}
    others["topologyKey"] = rng.choice((HOST, ZONE))
    match rng.choice(("port", "port", "spread", "podAffinity", "podAntiAffinity")):
        case "port":
            container = rng.choice(spec["containers"] + spec.get("initContainers", []))
            container["ports"] = [{"containerPort": 80, "hostPort": 80}]
        case "spread":
            spec["topologySpreadConstraints"] = [others | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
        case kind:
            spec.setdefault("affinity", {})[kind] = {REQUIRED: [others]}

"""A pod's selectors and tolerations, as features that it needs and that nodes have or lack."""

from collections.abc import Callable
from functools import partial

from schedwatch.model.hostlist import RESERVED_CHARACTERS
from schedwatch.model.observation import Needs
from schedwatch.schedulers.kubernetes.objects import Expression, KubeNode, PodSpec, Taint, Term, Toleration

# These come and go with a node's health, which its state already tells.
_HEALTH_TAINTS = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupt")


def _policy_taints(node: KubeNode) -> list[Taint]:
    barring = (taint for taint in node.spec.taints if taint.effect in ("NoSchedule", "NoExecute"))
    return [Taint(each.key, each.value, each.effect) for each in barring if not each.key.startswith(_HEALTH_TAINTS)]


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    return toleration.operator == "Exists" or toleration.value == taint.value


def _matches(expression: Expression, node: KubeNode) -> bool:
    value = node.metadata.name if expression.key == "metadata.name" else node.metadata.labels.get(expression.key)
    match expression.operator:
        case "In" | "NotIn":
            return (value in expression.values) == (expression.operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (expression.operator == "Exists")
    try:
        difference = int(value or "") - int(expression.values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if expression.operator == "Gt" else difference < 0


def _lacks(taints: set[Taint], node: KubeNode) -> bool:
    return taints.isdisjoint(_policy_taints(node))


def _label(expression: Expression) -> str:
    if expression.operator == "In" and len(expression.values) == 1:
        return f"{expression.key}={expression.values[0]}"
    return f"{expression.key} {expression.operator} {'|'.join(expression.values)}".strip()


class Placement:
    """Only the conditions that waiting pods name become features, so nodes stay alike."""

    def __init__(self, nodes: list[KubeNode]) -> None:
        self._taints = {taint for node in nodes for taint in _policy_taints(node)}
        self._tests: dict[str, Callable[[KubeNode], bool]] = {}

    def needs(self, spec: PodSpec) -> Needs:
        always = [self._feature(Expression(key, "In", (value,))) for key, value in sorted(spec.node_selector.items())]
        barred = {taint for taint in self._taints if not any(_tolerates(each, taint) for each in spec.tolerations)}
        if barred:
            labels = (f"{taint.key}={taint.value}".rstrip("=") + f":{taint.effect}" for taint in barred)
            name = "no taint " + "|".join(sorted(labels))
            self._tests[name] = partial(_lacks, barred)
            always.append(name)
        selector = spec.affinity.node_affinity.required
        terms = selector.node_selector_terms if selector else (Term(),)
        if len(terms) == 1 and (host := _only_host(terms[0])):
            return Needs(required_nodes=host, unmodelled=_unmodelled(spec))
        options = [(*always, *map(self._feature, (*term.match_expressions, *term.match_fields))) for term in terms]
        return Needs(features=tuple(options) if any(options) else (), unmodelled=_unmodelled(spec))

    def features(self, node: KubeNode) -> tuple[str, ...]:
        """Call after every `needs`."""
        return tuple(sorted(name for name, test in self._tests.items() if test(node)))

    def _feature(self, expression: Expression) -> str:
        self._tests[name := _label(expression)] = partial(_matches, expression)
        return name


def _only_host(term: Term) -> str:
    """How a DaemonSet pins each of its pods."""
    named = [each.values[0] for each in term.match_fields if each.operator == "In" and len(each.values) == 1]
    return named[0] if named and RESERVED_CHARACTERS.isdisjoint(named[0]) else ""


def _unmodelled(spec: PodSpec) -> str:
    rules = {
        "pod affinity": spec.affinity.pod_affinity.required or spec.affinity.pod_anti_affinity.required,
        "topology spread": spec.topology_spread_constraints,
        "device claims": spec.resource_claims,
        "volumes": any(each.persistent_volume_claim is not None or each.ephemeral is not None for each in spec.volumes),
        "host ports": any(port.host_port for container in spec.containers for port in container.ports),
    }
    named = [name for name, applies in rules.items() if applies]
    return "its " + ", ".join(named) if named else ""

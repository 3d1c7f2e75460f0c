"""A diagnosis as sentences: the cause, further facts, and what to do."""

from schedwatch.analysis.explain import flavors, limits, nodes, order
from schedwatch.analysis.explain.holders import describe_holders
from schedwatch.analysis.flavors import QuotaShort
from schedwatch.analysis.licenses import LicenseShort
from schedwatch.analysis.limits import LimitReached
from schedwatch.model import diagnosis as facts
from schedwatch.model import words
from schedwatch.model.diagnosis import Diagnosis, Suggestion
from schedwatch.model.evidence import Fact
from schedwatch.model.order import DependencyChain, Requeue
from schedwatch.model.reasons import Cause

_ADVICE: dict[Cause, str] = {
    "not_started": "Check that the scheduler is running its cycles.",
    "nodes_unhealthy": "Repair or resume the nodes.",
    "no_nodes": "Add nodes, or find out why the scheduler has lost them.",
    "queue_closed": "Open the queue, or move the job to another.",
    "system_hold": "An operator must release it, once the node is mended.",
    "never_fits": "Its owner must change the request or the queue.",
    "bad_request": "Its owner must change or cancel it.",
    "fragmented": "Wait for jobs to end, or ask for less on each node.",
    "full": "Wait for running jobs to end.",
    "backfill": "Wait for its turn.",
    "reserved": "Wait for the reservation.",
    "quota": "Wait for other jobs under the quota to end, or raise it.",
    "license": "Wait for a licence to come free.",
    "time_window": "Wait for the window to open.",
    "powered_off": "Wait for the nodes to be started.",
    "scale_up": "See whether there is a pool for such a request, and why it has not grown.",
    "admission": "Wait to be admitted, or look at what holds that up.",
    "setup": "Look at its events: a volume, an image or the network is not ready on its node.",
    "requeued": "Wait for it to start again.",
    "cannot_tell": "Ask the scheduler itself about this job.",
    "maintenance": "Wait for the maintenance to end.",
    "chosen": "Nothing is wrong; someone chose this wait.",
}
_EACH = {None: "", "node": " on each node", "cpu": " for each CPU", "gpu": " for each GPU"}


def describe_cause(diagnosis: Diagnosis, clock: words.Clock) -> str:
    return " ".join(filter(None, (_sentence(fact, clock) for fact in diagnosis.evidence)))


def describe_holding(diagnosis: Diagnosis, clock: words.Clock) -> str:
    """The jobs that hold what it needs. Empty if none is known to."""
    for fact in diagnosis.evidence:
        if isinstance(fact, LimitReached | LicenseShort):
            return limits.describe_use(fact, clock)
        if isinstance(fact, facts.InUse):
            return describe_holders(fact.holders, clock)
    return ""


def advise(diagnosis: Diagnosis) -> str:
    match diagnosis.evidence[0]:
        case LimitReached() as limit:
            return limits.advise_on_limit(limit)
        case QuotaShort() as quota:
            return flavors.advise_on_quota(quota)
        case LicenseShort() as licence:
            return limits.advise_on_license(licence)
        case facts.SystemHold(nodes=""):
            return "An operator must release it, once the fault is mended."
        case DependencyChain() as chain:
            return order.advise_on_chain(chain)
    return _ADVICE[diagnosis.cause]


def describe_suggestion(suggestion: Suggestion) -> str:
    """What follows "Would start now with:"."""
    amount, cpus = suggestion.amount, words.amount("cpu", suggestion.cpus)
    return {
        "seconds": f"a time limit of at most {_exact(amount)}",
        "cpus_per_rank": f"at most {cpus}" + (f" ({amount:,} for each task)" if amount != suggestion.cpus else ""),
        "ranks": f"at most {cpus} ({words.plural(amount, 'task')})",
        "ranks_per_node": f"at most {cpus} ({words.plural(amount, 'task')} on each node)",
        "nodes": f"at most {words.plural(amount, 'node')}",
        "gpus": f"at most {words.amount('gpu', amount)}{_EACH[suggestion.per]}",
        "memory": f"at most {words.amount('memory', amount)}{_EACH[suggestion.per]}",
        "queue": f"the queue {words.clip(suggestion.queue)}",
        "share": "shared nodes, in place of whole ones",
    }[suggestion.change]


def _exact(seconds: int) -> str:
    """A long time is cut to whole hours, and never rounded up."""
    return words.duration(seconds - seconds % 3600 if seconds >= 86400 else seconds)


def _sentence(fact: Fact, clock: words.Clock) -> str:
    match fact:
        case facts.SchedulerWord():
            return _scheduler_word(fact, clock)
        case facts.TooFewNodes():
            return nodes.too_few_nodes(fact)
        case facts.TooLarge():
            return nodes.too_large(fact)
        case facts.OverQueueLimit():
            return nodes.over_queue_limit(fact)
        case facts.QueueUnusable():
            return nodes.queue_unusable(fact)
        case facts.NodesOut():
            return nodes.nodes_out(fact)
        case facts.SystemHold():
            return nodes.system_hold(fact)
        case facts.Reserved():
            return nodes.reserved(fact, clock)
        case facts.Kept():
            return nodes.kept(fact, clock)
        case facts.Behind():
            return nodes.behind(fact)
        case facts.ScaleUp():
            return nodes.scale_up(fact)
        case facts.Owned():
            return nodes.owned(fact, clock)
        case facts.Room():
            return nodes.room(fact)
        case facts.Shortage():
            return nodes.shortage(fact)
        case facts.Pieces():
            return nodes.pieces(fact)
        case facts.Withheld():
            return nodes.withheld(fact)
        case facts.NothingToJudge():
            return "Cannot tell: nothing that it asks for is reported by the nodes."
        case LimitReached():
            return limits.describe_limit(fact)
        case QuotaShort():
            return flavors.describe_quota(fact)
        case LicenseShort():
            return limits.describe_license(fact)
        case DependencyChain():
            return order.describe_chain(fact, clock)
        case Requeue():
            return order.describe_requeue(fact, clock)
    return ""


def _scheduler_word(fact: facts.SchedulerWord, clock: words.Clock) -> str:
    if fact.reason is None:
        return "The scheduler gives no reason."
    later = (
        f" It may start at {clock.tell(fact.not_before)}." if fact.not_before and fact.not_before > clock.now else ""
    )
    says = "It waits" if fact.reason.inferred else "The scheduler says that it waits"
    return f"{says} because {words.clip(fact.reason.describe(), 220)}.{later}"

"""A queue's quota in each flavor, in words."""

from schedwatch.analysis.flavors import FlavorShort, QuotaShort
from schedwatch.model import words

_SHOWN = 3


def describe_quota(found: QuotaShort) -> str:
    """`Queue small uses 6 of its 8 CPUs in flavor cpu, and this job needs 4.`"""
    queue, cohort = f"Queue {words.clip(found.queue)}", words.clip(found.cohort)
    if not found.flavors:
        return f"{queue} has no flavor that this job can use."
    flavors = sorted(found.flavors, key=lambda short: not short.waiting_helps)
    sentences = [f"{'It' if place else queue} {_figures(short, cohort)}." for place, short in enumerate(flavors)]
    if more := len(sentences[_SHOWN:]):
        sentences[_SHOWN:] = [f"{words.plural(more, 'more flavor')} {words.verb(more, 'has', 'have')} too little too."]
    return " ".join(sentences)


def advise_on_quota(found: QuotaShort) -> str:
    admin = f"an administrator can raise the quota of queue {words.clip(found.queue)}"
    if not found.flavors:
        return "Waiting will not help: change its selector or its tolerations, or use another queue."
    if found.waiting_helps:
        return f"Wait for jobs of its {'cohort' if found.cohort else 'queue'} to end, or {admin}."
    return f"Waiting will not help: ask for less, or {admin}."


def _figures(short: FlavorShort, cohort: str) -> str:
    def figure(amount: float) -> str:
        return words.quantity(short.resource, amount)

    flavor, needs = f"in flavor {words.clip(short.flavor)}", f"and this job needs {figure(short.needed)}"
    if short.most is not None and not short.waiting_helps:
        borrowing = f", with all that it may borrow in cohort {cohort}" if short.most > short.nominal else ""
        return f"can have at most {words.amount(short.resource, short.most)} {flavor}{borrowing}, {needs}"
    nominal, unused = words.amount(short.resource, short.nominal), short.nominal - short.used
    use = f"uses {figure(short.used)} of its {nominal} {flavor}"
    if unused < 0:
        use = f"uses its {nominal} {flavor}" + (f", and borrows {figure(-unused)}" if cohort else " and more")
    if short.free < unused:
        return f"{use}; others in cohort {cohort} have borrowed {figure(unused - short.free)} of the rest, {needs}"
    if cohort:
        more = short.free - max(unused, 0)
        return f"{use}; it can borrow {figure(more) if more else 'no'} more in cohort {cohort}, {needs}"
    return f"{use}, {needs}"

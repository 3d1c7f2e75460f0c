"""One cause, one page: a situation that another explains is told in that one's notice too."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from schedwatch.alerting.scenario import Situation
from schedwatch.model.hostlist import expand
from schedwatch.model.severity import RANK, worst
from schedwatch.model.words import plural

# A scenario and a scope.
Key = tuple[str, str]
_MOST_SHOWN = 4


def find_causes(present: Mapping[Key, Situation]) -> dict[Key, Key]:
    """For each situation whose suspect is there."""
    found, nodes_of = {}, dict[Key, set[str]]()
    for key, situation in present.items():
        if (suspect := situation.suspect) and (cause := present.get(its := (suspect.scenario, suspect.scope))):
            nodes = nodes_of[its] = nodes_of.get(its) or set(expand(cause.nodes))
            if suspect.cause in ("", *cause.causes) and nodes.issuperset(expand(suspect.nodes)):
                found[key] = its
    return found


def with_effects(
    present: Mapping[Key, Situation], causes: Mapping[Key, Key], silenced_nodes: frozenset[str]
) -> dict[Key, Situation]:
    """The causes, each with what it explains. What silenced nodes explain is neither news nor a ground for alarm."""
    effects = defaultdict(list)
    for key, cause in causes.items():
        effect = present[key]
        assert effect.suspect
        if not (effect.suspect.nodes and silenced_nodes.issuperset(expand(effect.suspect.nodes))):
            effects[cause].append(effect)
    return {key: _with_effects(present[key], its) for key, its in effects.items()}


def _with_effects(cause: Situation, effects: list[Situation]) -> Situation:
    effects = sorted(effects, key=lambda effect: (-RANK[effect.severity], -effect.count, effect.scope))
    shown, (*findings, next_step) = effects[:_MOST_SHOWN], cause.details
    more = [f"Because of this too: {len(effects) - len(shown):,} more incidents."] if effects[_MOST_SHOWN:] else []
    news = {f"{effect.scenario} {effect.scope}": _as_news(effect) for effect in effects}
    return replace(
        cause,
        severity=worst(each.severity for each in (cause, *effects)),
        details=(*findings, *_lines(shown), *more, next_step),
        causes=(*cause.causes, *news),
        cause_words=cause.cause_words | news,
    )


def _as_news(effect: Situation) -> str:
    return f"it affects {plural(effect.count, 'job')}" + (f" in {effect.scope}" if effect.scope else "")


def _lines(effects: Iterable[Situation]) -> Iterable[str]:
    for effect in effects:
        yield f"Because of this: {effect.summary}."
        if effect.suspect and effect.suspect.then:
            yield effect.suspect.then

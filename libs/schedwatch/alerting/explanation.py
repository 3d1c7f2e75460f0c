"""One cause, one page: a situation that another explains is told in that one's notice too."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from schedwatch.alerting.lifecycle import Incident, Verdict
from schedwatch.alerting.scenario import Effect, ScopedSettings, Situation, Suspect
from schedwatch.model.hostlist import expand
from schedwatch.model.severity import RANK, worst
from schedwatch.model.words import plural

# A scenario and a scope.
Key = tuple[str, str]
FindIncident = Callable[[str, str], Incident | None]
_MOST_SHOWN = 4
# A cause with a longer threshold is neither waited for nor brought forward.
_LONGEST_THRESHOLD = timedelta(minutes=5)


class Suspects(NamedTuple):
    # Those that are to meet their threshold by themselves, by their effect; and those that have met it as of now.
    awaited: dict[Key, Suspect]
    due: list[Suspect]
    # By scenario and scope, since when a situation has had a suspect.
    since: dict[str, datetime]
    # For each such situation, a mark that changes if it opens anew or doubles.
    marks: dict[Key, str]


def sort_suspects(
    situations: Iterable[Situation],
    since: Mapping[str, datetime],
    incident: FindIncident,
    settings: Mapping[str, ScopedSettings[Any]],
    at: datetime,
) -> Suspects:
    """Effect and cause are told together. An open incident waits for that, so that a blip changes nothing."""
    found = Suspects({}, [], {}, {})
    for each in situations:
        if suspect := each.suspect:
            key, threshold = (each.scenario, each.scope), settings[suspect.scenario].of(suspect.scope).after
            began = found.since[" ".join(key)] = since.get(" ".join(key), at)
            known = incident(*key)
            opened_at, peak = (known.opened_at, known.peak) if known else (at, 0)
            found.marks[key] = f"{opened_at.timestamp():.0f} {max(peak, each.count).bit_length()}"
            if threshold > _LONGEST_THRESHOLD:
                continue
            if known and at - began < min(threshold, settings[each.scenario].of(each.scope).after):
                found.awaited[key] = suspect
            else:
                found.due.append(suspect)
    return found


def link_causes(verdicts: dict[Key, Verdict], suspects: Suspects, silenced_nodes: frozenset[str]) -> dict[Key, Key]:
    """Returns the cause of each situation that has one, and adds their effects to the causes' verdicts."""
    present = {key: verdict for key, verdict in verdicts.items() if isinstance(verdict, Situation)}
    causes = _find_causes(present)
    verdicts.update(_causes_with_effects(present, causes, suspects.marks, silenced_nodes))
    for key, suspect in suspects.awaited.items():
        cause = suspect.scenario, suspect.scope
        if key not in causes and (cause in present or verdicts.get(cause) == "below_threshold"):
            verdicts[key] = "below_threshold"
    return causes


def _find_causes(present: Mapping[Key, Situation]) -> dict[Key, Key]:
    """For each situation whose suspect is there."""
    found, nodes_of = {}, dict[Key, set[str]]()
    for key, situation in present.items():
        if (suspect := situation.suspect) and (cause := present.get(its := (suspect.scenario, suspect.scope))):
            nodes = nodes_of[its] = nodes_of.get(its) or set(expand(cause.nodes))
            if suspect.cause in ("", *cause.causes) and nodes.issuperset(expand(suspect.nodes)):
                found[key] = its
    return found


def _causes_with_effects(
    present: Mapping[Key, Situation],
    causes: Mapping[Key, Key],
    marks: Mapping[Key, str],
    silenced_nodes: frozenset[str],
) -> dict[Key, Situation]:
    """The causes, each with what it explains. What silenced nodes explain is neither news nor a ground for alarm."""
    effects = defaultdict(list)
    for key, cause in causes.items():
        effect = present[key]
        assert effect.suspect
        if not (effect.suspect.nodes and silenced_nodes.issuperset(expand(effect.suspect.nodes))):
            effects[cause].append(effect)
    return {key: _with_effects(present[key], its, marks) for key, its in effects.items()}


def _with_effects(cause: Situation, effects: list[Situation], marks: Mapping[Key, str]) -> Situation:
    effects = sorted(effects, key=lambda effect: (-RANK[effect.severity], -effect.count, effect.scope))
    shown, (*findings, next_step) = effects[:_MOST_SHOWN], cause.details
    more = [f"Because of this too: {len(effects) - len(shown):,} more incidents."] if effects[_MOST_SHOWN:] else []
    return replace(
        cause,
        severity=worst(each.severity for each in (cause, *effects)),
        details=(*findings, *_lines(shown), *more, next_step),
        effects={
            f"{each.scenario} {each.scope}": Effect(marks[each.scenario, each.scope], _as_news(each))
            for each in effects
        },
    )


def _as_news(effect: Situation) -> str:
    return f"it affects {plural(effect.count, 'job')}" + (f" in {effect.scope}" if effect.scope else "")


def _lines(effects: Iterable[Situation]) -> Iterable[str]:
    for effect in effects:
        yield f"Because of this: {effect.summary}."
        if effect.suspect and effect.suspect.then:
            yield effect.suspect.then

"""Why a scenario did or did not notify."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from schedwatch.alerting.judge import Decision
from schedwatch.alerting.lifecycle import Incident, NoNoticeReason, NoticeReason
from schedwatch.alerting.scenario import ScopedSettings
from schedwatch.analysis.analysis import Analysis
from schedwatch.analysis.exits import summarise_exits
from schedwatch.model import words
from schedwatch.report.blocks import Block, Facts, Heading

_SENTENCES: dict[NoNoticeReason | NoticeReason, str] = {
    "absent": "No notice: the symptom is absent",
    "below_threshold": "No notice: below the threshold; the symptom is there, but has not lasted long enough",
    "cannot_tell": "No notice: it cannot be judged at this look, so nothing opens and nothing resolves",
    "unwatched": "No notice: it is disabled",
    "cooling_down": "No notice: there is news, but it is cooling down",
    "unchanged": "No notice: unchanged since it was announced",
    "no_news": "No notice: it has changed, but there is no news (no new cause or node, and it has not doubled)",
    "clearing": "No notice: it has cleared, and resolves if it stays clear",
    "threshold_met": "Notified: it met its threshold",
    "news": "Notified: there is news, and the cooldown has run out",
    "changed": "Notified: its hash has changed, and notify_on is any_change",
    "severity_rose": "Notified: its severity rose, which does not wait for the cooldown",
    "severity_fell": "Notified: its severity has been lower for resolve_after",
    "still_open": "Notified: a reminder was due",
    "cleared": "Notified: it has been absent for resolve_after, so it is resolved",
    "no_longer_watched": "Notified: it is no longer watched",
}


def _longest_wait(analysis: Analysis) -> str:
    if (job := analysis.longest_waiting) is None:
        return ""
    if analysis.waited_seconds(job) >= analysis.settings.stall_threshold(job.queue).total_seconds():
        return ""
    return f"the longest wait, of {job.id} in {job.queue}, is {words.duration(analysis.waited_seconds(job))}"


def _failures(analysis: Analysis) -> str:
    exits = summarise_exits(analysis)
    return f"{exits.failed:,} failed of the {exits.ended:,} that ended in the window" if exits.failed else ""


# These count as absent right up to their threshold, so how near they are has to be measured.
_MARGINS: dict[str, Callable[[Analysis], str]] = {"pend_stall": _longest_wait, "exit_burst": _failures}


def _settings(settings: Any) -> str:
    values = {name: getattr(settings, name) for name in settings.__struct_fields__ if name != "enabled"}
    return ", ".join(
        f"{name} {words.duration(value) if isinstance(value, timedelta) else value}"
        for name, value in values.items()
        if isinstance(value, timedelta | int | float | str)
    )


def explain(
    decisions: Sequence[Decision], incidents: Sequence[Incident], tuning: ScopedSettings[Any], analysis: Analysis | None
) -> list[Block]:
    """The decisions and incidents are those of one scenario."""
    blocks: list[Block] = []
    for decision in decisions:
        sentence = _SENTENCES[decision.reason] + (f" until {words.moment(decision.until)}" if decision.until else "")
        measure = _MARGINS.get(decision.scenario) if decision.reason == "absent" else None
        if measure and analysis and (margin := measure(analysis)):
            sentence = f"No notice: below the threshold; {margin}"
        incident = next((found for found in incidents if found.situation.scope == decision.scope), None)
        facts = [
            ("Decision", f"{sentence}. [{decision.reason}]"),
            ("Last seen", incident.situation.summary if incident else ""),
            (
                "Held news",
                "; ".join(filter(None, [incident.held.nodes, *incident.held.news])) if incident else "",
            ),
            ("Settings", _settings(tuning.of(decision.scope))),
        ]
        blocks += [Heading(f"{decision.scenario} {decision.scope}".strip()), Facts(facts)]
    return blocks

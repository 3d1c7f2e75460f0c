"""How schedwatch itself is doing."""

from collections.abc import Mapping, Sequence

from schedwatch.model import words
from schedwatch.report.blocks import Facts, Report
from schedwatch.state.roster import ESSENTIAL, Loss, Member


def service_report(fleet: Mapping[str, Sequence[Member]], losses: Sequence[Loss]) -> Report:
    counts = {name: len(members) for name, members in fleet.items()}
    dead = max((member.dead_letters for members in fleet.values() for member in members), default=0)
    missing = [name for name in ESSENTIAL if not counts[name]] if any(counts.values()) else []
    facts = [
        ("Services", ", ".join(f"{name} {count}" for name, count in counts.items() if count)),
        ("NOT RUNNING", ", ".join(missing) + "; no notice can get through" if missing else ""),
        ("Dead letters", f"{dead:,}; see schedwatch dead-letters list" if dead else ""),
        *(
            ("Lost", f"{loss.messages:,} {loss.topic} by {words.moment(loss.at)}: an outage outlasted the retention")
            for loss in losses
        ),
    ]
    return Report({"services": counts, "dead_letters": dead, "lost": losses}, [Facts(facts)])

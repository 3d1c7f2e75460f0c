"""Whether jobs are being scheduled. The server answers as usual while its scheduler is dead."""

from collections.abc import Collection

from schedwatch.model.scheduler_health import PartState, SchedulerHealth
from schedwatch.schedulers.commands import unknown_output
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.hosts import DEFAULT_PARTITION
from schedwatch.schedulers.pbs.server import Server
from schedwatch.schedulers.pbs.text import Fields

_DEFAULT = "default"


def parse_schedulers(output: str) -> dict[str, Fields]:
    found = text.blocks(output, "Sched ", "qmgr")
    if not found or any(each.get("state") not in ("idle", "scheduling", "down") for each in found.values()):
        raise unknown_output("OpenPBS", "qmgr", output)
    return found


def health_of(server: Server, schedulers: dict[str, Fields] | None, partitions: Collection[str]) -> SchedulerHealth:
    """A site may have a scheduler for each partition. Only those count whose `partitions` have queues."""
    states: dict[str, PartState | None] = {}
    for name, fields in (schedulers or {_DEFAULT: {}}).items():
        if (DEFAULT_PARTITION if name == _DEFAULT else fields.get("partition")) in partitions:
            is_on = server.is_on("scheduling") if name == _DEFAULT else True
            state: PartState | None = None if not fields else "down" if fields["state"] == "down" else "up"
            states[name] = state if is_on and fields.get("scheduling") != "False" else "off"
    if "up" in states.values():
        failed = (f"scheduler {name} is {state}" for name, state in states.items() if state != "up")
        return SchedulerHealth(scheduling="up", failed_checks=tuple(failed))
    worst = "down" if "down" in states.values() else next(iter(states.values()), None)
    return SchedulerHealth(
        scheduling=worst,
        off_by="scheduling = False" if worst == "off" else "",
        failed_checks=() if schedulers else None,
        settings_command="qstat -B -f" if _DEFAULT in states else "",
    )

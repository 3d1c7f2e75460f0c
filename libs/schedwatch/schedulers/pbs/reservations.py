"""The advance, standing and maintenance reservations that `pbs_rstat -f` prints."""

from typing import NamedTuple

from schedwatch.model.hostlist import fold
from schedwatch.model.observation import Reservation
from schedwatch.schedulers.pbs import text
from schedwatch.schedulers.pbs.inventory import Inventory
from schedwatch.schedulers.records import node_name

_HOLD_NOTHING = frozenset(
    {"RESV_NONE", "RESV_UNCONFIRMED", "RESV_FINISHED", "RESV_BEING_DELETED", "RESV_DELETED", "RESV_DELETING_JOBS"}
)


class Reservations(NamedTuple):
    # Of a standing reservation, only the present or the next occurrence.
    by_id: dict[str, Reservation]
    # By queue, its reservation's id. It also has those that hold no nodes.
    of_queue: dict[str, str]
    running: frozenset[str]


def parse_reservations(output: str, inventory: Inventory) -> Reservations:
    listed = text.blocks(output, "Resv ID: ", "pbs_rstat")
    holding = {name: fields for name, fields in listed.items() if fields.get("reserve_state") not in _HOLD_NOTHING}
    return Reservations(
        by_id={name: _reservation(name, fields, inventory) for name, fields in holding.items()},
        of_queue={fields.get("queue") or name.partition(".")[0]: name for name, fields in listed.items()},
        running=frozenset(name for name, fields in holding.items() if fields.get("reserve_state") == "RESV_RUNNING"),
    )


def _reservation(name: str, fields: text.Fields, inventory: Inventory) -> Reservation:
    starts_at, ends_at = text.instant(fields.get("reserve_start")), text.instant(fields.get("reserve_end"))
    if not (starts_at and ends_at):
        raise ValueError(f"{name[:40]} has no start or no end")
    shares = inventory.placement(fields.get("resv_nodes", ""))
    is_whole = "excl" in fields.get("Resource_List.place", "")
    users = (
        entry.strip().removeprefix("+").partition("@")[0] for entry in fields.get("Authorized_Users", "").split(",")
    )
    return Reservation(
        name=name,
        nodes=fold(map(node_name, shares)),
        starts_at=starts_at,
        ends_at=ends_at,
        maintenance=name.startswith("M"),
        cpus=0 if is_whole else int(sum(share.get("cpu", 0) for share in shares.values())),
        users=tuple(filter(None, users)),
    )

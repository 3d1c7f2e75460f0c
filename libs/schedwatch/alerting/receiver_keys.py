"""Recognises receivers across changes of the configuration, so that a new name loses neither queue nor open pages."""

from collections.abc import Mapping

from msgspec import Struct

from schedwatch.model.hashing import digest


class KnownReceiver(Struct, frozen=True):
    """What a receiver is recognised by."""

    name: str
    destination: str


def assign_keys(known: Mapping[str, KnownReceiver], receivers: list[KnownReceiver]) -> dict[str, KnownReceiver]:
    """By key, these receivers. Each takes the key of the known one that it is, or else a new one."""
    left, assigned = dict(known), dict[str, KnownReceiver]()
    for fields in (("name", "destination"), ("destination",), ("name",)):
        for receiver in (each for each in receivers if each not in assigned.values()):
            same = (key for key, old in left.items() if all(getattr(old, f) == getattr(receiver, f) for f in fields))
            if key := next(same, None):
                assigned[key] = receiver
                del left[key]
    for receiver in (each for each in receivers if each not in assigned.values()):
        key = receiver.name
        while key in known or key in assigned:
            key += "-" + digest(receiver.destination)[:4]
        assigned[key] = receiver
    return assigned

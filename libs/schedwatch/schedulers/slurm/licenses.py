"""Reads Slurm's licences, and the ones that a job asks for."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import NamedTuple

from msgspec import Raw, Struct

from schedwatch.model.limits import License
from schedwatch.model.records import Resources, Whole
from schedwatch.schedulers.records import Refusals, checked, decode_each
from schedwatch.schedulers.slurm.limits_rest import content
from schedwatch.schedulers.slurm.tres import ABSENT
from schedwatch.schedulers.spool import Body

_FIRST_WITH_LICENSES = "v0.0.38"
_ASKED = re.compile(r"([^\s:*=|()]+)(?:[:*=](\d{1,10}))?")


class LicenseRequest(NamedTuple):
    """For `Needs.licenses` and `Needs.unmodelled`."""

    licenses: Resources
    unmodelled: str = ""


@lru_cache(maxsize=4096)
def parse_request(text: str) -> LicenseRequest:
    """`a:2,b`, `a@server` or `a*2`. A choice, `a|b`, is left unmodelled, as is anything else."""
    asked: Resources = {}
    for item in () if text in ABSENT else filter(None, re.split("[,;]", text)):
        match = _ASKED.fullmatch(item)
        if not match:
            return LicenseRequest({}, "its choice of licences" if "|" in text else "its licences")
        if count := int(match[2] or 1):
            asked[match[1]] = asked.get(match[1], 0) + count
    return LicenseRequest(asked)


async def read_licenses(run: Callable[..., Awaitable[bytes]]) -> dict[str, License]:
    """Raises PollError. A record that cannot be read is left out, so nothing is claimed about that licence."""
    text = (await run("scontrol", "-o", "show", "licenses")).decode(errors="replace")
    lines = [line for line in text.split("\n") if line.startswith("LicenseName=")]
    return _by_name(Refusals().convert("licence", lines, _parse_line))


async def get_licenses(get: Callable[[str], Awaitable[Body]], version: str) -> dict[str, License] | None:
    """As `read_licenses`, from slurmrestd. None if this version of its API has no licences."""
    if version < _FIRST_WITH_LICENSES:
        return None
    raws: list[Raw] = content(await get(f"/slurm/{version}/licenses"), "licenses")
    return _by_name(decode_each("licence", raws, _Record, Refusals()))


class _Record(Struct, rename="pascal"):
    license_name: str
    total: Whole
    used: Whole
    reserved: Whole = 0
    last_deficit: Whole = 0
    nodes: str | None = None


def _parse_line(line: str) -> _Record:
    found = dict(re.findall(r"(\w+)=(\S*)", line))
    total, used = (checked(int(found.get(key, "")), key) for key in ("Total", "Used"))
    reserved, deficit = (checked(int(found.get(key, 0)), key) for key in ("Reserved", "LastDeficit"))
    return _Record(found["LicenseName"], total, used, reserved, deficit, found.get("Nodes"))


def _by_name(records: list[_Record]) -> dict[str, License]:
    # A hierarchical resource is listed among the licences, once for each set of nodes. It is no single pool.
    return {
        each.license_name: License(
            total=each.total, used=each.used, reserved=each.reserved, used_elsewhere=each.last_deficit
        )
        for each in records
        if (each.nodes or "") in ABSENT
    }

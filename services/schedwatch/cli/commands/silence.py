import getpass
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from schedwatch.alerting.silences import Silence
from schedwatch.cli.output import print_report, warn
from schedwatch.cli.silence_targets import targets
from schedwatch.config.loading import Config, load_config
from schedwatch.model.errors import ConfigError
from schedwatch.model.settings import Duration
from schedwatch.model.typed_names import split_names
from schedwatch.model.typed_times import in_both_zones, read_time
from schedwatch.model.words import clip
from schedwatch.report import delivery
from schedwatch.runtime.connections import using_store
from schedwatch.runtime.signals import run_to_end
from schedwatch.state import silences

_MAX_SILENCES = 1000


def _edit(config: Config, change: Callable[[list[Silence]], list[Silence]]) -> list[Silence]:
    """Returns the silences that are in force afterwards."""

    async def edit() -> list[Silence]:
        async with using_store(config) as store:
            return await silences.edit(store, datetime.now(UTC), change)

    return run_to_end(edit())


def add(
    *,
    config: Path | None,
    json: bool,
    cluster: list[str],
    scenario: list[str],
    queue: list[str],
    nodes: list[str],
    all: bool,
    span: str | None,
    until: str | None,
    comment: str,
) -> int:
    loaded, now = load_config(config), datetime.now(UTC)
    ends_at, by = _end(span, until, now), ""
    with suppress(OSError, KeyError):
        by = getpass.getuser()
    comment = clip(comment, 500)
    added = [
        Silence(id=secrets.token_hex(4), **target._asdict(), created_at=now, ends_at=ends_at, comment=comment, by=by)
        for target in targets(loaded, cluster, scenario, queue, nodes, everything=all)
    ]

    def with_them(in_force: list[Silence]) -> list[Silence]:
        if len(in_force) + len(added) > _MAX_SILENCES:
            raise ConfigError(
                f"at most {_MAX_SILENCES:,} silences can be in force, and {len(in_force):,} are; expire some"
            )
        return [*in_force, *added]

    _edit(loaded, with_them)
    print_report(delivery.silences(added, now), json=json)
    if until:
        warn(f"silenced until {in_both_zones(ends_at, None)}")
    return 0


def _end(span: str | None, until: str | None, now: datetime) -> datetime:
    try:
        ends_at = now + Duration.parse(span or "") if until is None else read_time(until, now, None, "future")
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if ends_at <= now:
        raise ConfigError(f"that silence would end at {in_both_zones(ends_at, None)}, which is in the past")
    return ends_at


def show(*, config: Path | None, json: bool) -> int:
    in_force = _edit(load_config(config), list)
    print_report(delivery.silences(in_force, datetime.now(UTC)), json=json)
    return 0


def expire(*, config: Path | None, json: bool, ids: list[str]) -> int:
    ids = split_names(ids)

    def without_them(in_force: list[Silence]) -> list[Silence]:
        if unknown := set(ids) - {silence.id for silence in in_force}:
            raise ConfigError(f"no silence {', '.join(sorted(unknown))} is in force; see schedwatch silence list")
        return [silence for silence in in_force if silence.id not in ids]

    left = _edit(load_config(config), without_them)
    print_report(delivery.silences(left, datetime.now(UTC)), json=json)
    return 0

import getpass
import secrets
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from schedwatch.alerting.scenarios import ALL_SCENARIOS
from schedwatch.alerting.silences import Silence
from schedwatch.cli.config import Config, load_config
from schedwatch.cli.output import print_report
from schedwatch.cli.tables import nearest
from schedwatch.cli.wiring import run_to_end, using_store
from schedwatch.model.errors import ConfigError
from schedwatch.model.hostlist import expand, fold
from schedwatch.model.settings import Duration, parse_instant
from schedwatch.model.words import clip
from schedwatch.report import delivery
from schedwatch.state import silences

_MAX_SILENCES = 1000


def _edit(config: Config, change: Callable[[list[Silence]], list[Silence]]) -> list[Silence]:
    """Returns the silences that are in force afterwards."""

    async def edit() -> list[Silence]:
        async with using_store(config) as store:
            return await silences.edit(store, datetime.now(UTC), change)

    return run_to_end(edit())


def add(arguments: Namespace) -> int:
    config, now = load_config(arguments.config), datetime.now(UTC)
    silence = _described(arguments, config, now)

    def with_it(in_force: list[Silence]) -> list[Silence]:
        if len(in_force) >= _MAX_SILENCES:
            raise ConfigError(f"{_MAX_SILENCES:,} silences are in force, which is the limit; expire some")
        return [*in_force, silence]

    _edit(config, with_it)
    print_report(delivery.silences([silence], now), json=arguments.json)
    return 0


def _described(arguments: Namespace, config: Config, now: datetime) -> Silence:
    if not (arguments.cluster or arguments.scenario or arguments.queue or arguments.nodes or arguments.all):
        raise ConfigError("say what to silence: --cluster, --scenario, --queue, --nodes or --all")
    config.select(arguments.cluster)
    if arguments.scenario and arguments.scenario not in ALL_SCENARIOS:
        raise ConfigError(f"there is no scenario {arguments.scenario}; {nearest(arguments.scenario, ALL_SCENARIOS)}")
    if arguments.nodes and arguments.queue:
        raise ConfigError("notices name either nodes or a queue, so --nodes with --queue would hold nothing")
    try:
        ends_at = now + Duration.parse(arguments.span) if arguments.span else parse_instant(arguments.until)
        nodes = fold(expand(",".join((arguments.nodes or "").replace(", ", ",").split())))
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if ends_at <= now:
        raise ConfigError("that silence would end in the past; times are in UTC unless they say otherwise")
    if arguments.nodes is not None and not nodes:
        raise ConfigError("--nodes names no node")
    by = ""
    with suppress(OSError, KeyError):
        by = getpass.getuser()
    return Silence(
        id=secrets.token_hex(4),
        cluster=arguments.cluster or "",
        scenario=arguments.scenario or "",
        queue=arguments.queue or "",
        nodes=nodes,
        created_at=now,
        ends_at=ends_at,
        comment=clip(arguments.comment, 500),
        by=by,
    )


def show(arguments: Namespace) -> int:
    in_force = _edit(load_config(arguments.config), list)
    print_report(delivery.silences(in_force, datetime.now(UTC)), json=arguments.json)
    return 0


def expire(arguments: Namespace) -> int:
    def without_them(in_force: list[Silence]) -> list[Silence]:
        if unknown := set(arguments.ids) - {silence.id for silence in in_force}:
            raise ConfigError(f"no silence {', '.join(sorted(unknown))} is in force; see schedwatch silence list")
        return [silence for silence in in_force if silence.id not in arguments.ids]

    left = _edit(load_config(arguments.config), without_them)
    print_report(delivery.silences(left, datetime.now(UTC)), json=arguments.json)
    return 0

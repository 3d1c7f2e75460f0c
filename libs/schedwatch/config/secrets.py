"""Tries every secret of a configuration, without contacting anyone."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import astuple

from schedwatch.config.loading import Config
from schedwatch.model.errors import ConfigError
from schedwatch.model.settings import Secret
from schedwatch.receivers import secret_url
from schedwatch.state import StoredChannel
from schedwatch.store import Store


def secret_problems(config: Config, scratch: Store) -> list[str]:
    """What is missing or malformed. Receivers are opened on `scratch`, so that no state changes."""
    values = [value for settings in (config.site, *config.clusters) for value in astuple(settings)]
    trials: list[Callable[[], object]] = [value.reveal for value in values if isinstance(value, Secret)]
    if config.site.heartbeat_url:
        trials.append(partial(secret_url, config.site.heartbeat_url))
    trials += [partial(each.open, config.for_receivers, StoredChannel(scratch, "")) for each in config.receivers]
    problems = []
    for trial in trials:
        try:
            trial()
        except ConfigError as error:
            problems.append(str(error))
    return list(dict.fromkeys(problems))

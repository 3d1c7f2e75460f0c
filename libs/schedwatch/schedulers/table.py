"""The table of schedulers. Nothing outside a scheduler's own package knows more of it than this."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import tzinfo
from typing import TextIO

from schedwatch.model.errors import ConfigError, PollError
from schedwatch.schedulers.feed.settings import FeedSettings
from schedwatch.schedulers.kubernetes.settings import KubernetesSettings
from schedwatch.schedulers.lsf.settings import LsfSettings
from schedwatch.schedulers.pbs.settings import PbsSettings
from schedwatch.schedulers.slurm.settings import SlurmSettings
from schedwatch.schedulers.source import ClusterSettings, CommandSettings, require_http_url
from schedwatch.schedulers.yunikorn.settings import YuniKornSettings

# Within one folder Slurm is first, as its packages include look-alikes of the commands of PBS and LSF.
SCHEDULERS: dict[str, type[ClusterSettings]] = {
    "slurm": SlurmSettings,
    "pbs": PbsSettings,
    "lsf": LsfSettings,
    "yunikorn": YuniKornSettings,
    "kubernetes": KubernetesSettings,
    "feed": FeedSettings,
}

# Turns a file of a scheduler's history into feed lines, and notes on what it cannot show.
Importer = Callable[[TextIO, list[str], tzinfo, Callable[[str], None]], tuple[Iterator[bytes], list[str]]]

_PROBE_SECONDS = 5


def importers() -> dict[str, Importer]:
    # Imported here, since every process loads this table and only one command needs them.
    from schedwatch.schedulers.slurm.sacct import import_sacct

    return {"sacct": import_sacct}


def local_cluster() -> ClusterSettings:
    """The cluster to watch if none is configured: the one whose commands come first on PATH."""
    kinds = {name: kind for name, kind in SCHEDULERS.items() if issubclass(kind, CommandSettings)}
    places = {name: place for name, kind in kinds.items() if (place := kind.place_on_path()) is not None}
    if places:
        return kinds[name := min(places, key=places.__getitem__)].local(name)
    # Its poll fails, and says that no commands are found.
    return SlurmSettings.local("slurm")


async def cluster_at(url: str) -> ClusterSettings:
    """Recognises which scheduler answers. No credential is sent until that is known."""
    try:
        require_http_url(url)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    for kind in SCHEDULERS.values():
        with suppress(PollError, TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                if cluster := await kind.recognise(url):
                    return cluster
    # slurmrestd says nothing without a token, so it is what remains.
    return SlurmSettings.at_url(url)

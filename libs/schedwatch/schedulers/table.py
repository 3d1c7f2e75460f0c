"""The table of schedulers. Nothing outside a scheduler's own package knows more of it than this."""

import asyncio
from contextlib import suppress

from schedwatch.model.errors import ConfigError, PollError
from schedwatch.schedulers.feed.settings import FeedSettings
from schedwatch.schedulers.kubernetes.settings import KubernetesSettings
from schedwatch.schedulers.slurm.sacct import import_sacct
from schedwatch.schedulers.slurm.settings import SlurmSettings
from schedwatch.schedulers.source import ClusterSettings, require_http_url
from schedwatch.schedulers.yunikorn.settings import YuniKornSettings

SCHEDULERS: dict[str, type[ClusterSettings]] = {
    "slurm": SlurmSettings,
    "yunikorn": YuniKornSettings,
    "kubernetes": KubernetesSettings,
    "feed": FeedSettings,
}
# Each turns a file of a scheduler's history into feed lines, and notes on what it cannot show.
IMPORTERS = {"sacct": import_sacct}

_PROBE_SECONDS = 5


def local_cluster() -> ClusterSettings:
    """The cluster to watch if none is configured: the one whose commands are on PATH."""
    return SlurmSettings.unconfigured("")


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
    return SlurmSettings.unconfigured(url)

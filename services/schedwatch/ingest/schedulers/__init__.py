"""The table of schedulers. Nothing outside a scheduler's own package knows more of it than this."""

from schedwatch.ingest.schedulers.slurm import SlurmSettings, import_sacct
from schedwatch.ingest.source import ClusterSettings, Importer
from schedwatch.model.errors import ConfigError

SCHEDULERS: dict[str, type[ClusterSettings]] = {"slurm": SlurmSettings}
IMPORTERS: dict[str, Importer] = {"sacct": import_sacct}


def unconfigured_cluster(url: str) -> ClusterSettings:
    """The cluster at a URL or, with none, the one whose commands are on PATH."""
    try:
        return SlurmSettings.unconfigured(url)
    except ValueError as error:
        raise ConfigError(str(error)) from None

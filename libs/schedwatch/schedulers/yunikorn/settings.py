from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import urlsplit

from schedwatch.schedulers.kubernetes.settings import PAGE_SIZE
from schedwatch.schedulers.source import ClusterSettings, Source, SourceState, require_http_url


class YuniKornSettings(ClusterSettings, frozen=True, kw_only=True):
    """A [[cluster]] that runs YuniKorn."""

    hides_jobs: ClassVar[bool | None] = True

    url: str
    ca_file: Path | None = None
    # YuniKorn shows neither node readiness nor exit codes. Any of these three has Kubernetes supply them.
    kubernetes: bool = False
    kubeconfig: Path | None = None
    context: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_http_url(self.url)

    @classmethod
    async def recognise(cls, url: str) -> Self | None:
        from schedwatch.schedulers.http import probe

        status, body = await probe(url, "/ws/v1/partitions")
        if status != 200 or not (b'"clusterId"' in body or body.strip() in (b"[]", b"null")):
            return None
        return cls(name=urlsplit(url).hostname or "yunikorn", scheduler="yunikorn", url=url)

    def open(self, state: SourceState | None) -> Source:
        from schedwatch.schedulers.kubernetes.api import Api
        from schedwatch.schedulers.yunikorn.source import YuniKornSource

        uses_kubernetes = self.kubernetes or self.kubeconfig or self.context
        api = Api(self.kubeconfig, self.context, PAGE_SIZE, http=None, token=None) if uses_kubernetes else None
        return YuniKornSource(self.url, self.ca_file, api, self.timeout)

"""What a receiver that people read is sent: pages, each about one incident or about many alike."""

from msgspec import Struct

from schedwatch.model.notice import Notice

# The reason of a notice which says only that incidents have joined or left its page. It must alert nobody.
MEMBERS_CHANGED = "members_changed"


class Covered(Struct, frozen=True, array_like=True):
    """A notice that a page tells of."""

    id: str
    incident: str
    resolved: bool

    @classmethod
    def of(cls, notice: Notice) -> "Covered":
        return cls(notice.id, notice.incident, notice.kind == "resolved")


class PageNotice(Notice, frozen=True, kw_only=True):
    """A notice of a page. Its `incident` is the page's key, and its `cluster` is empty if there are several."""

    # Where the dashboard shows it. Empty in an ordinary notice that is read as one of these.
    path: str = ""
    covers: list[Covered] = []

    @property
    def dashboard_path(self) -> str:
        return self.path or super().dashboard_path

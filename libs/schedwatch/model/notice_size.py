"""Keeps a notice within the size that receivers take."""

import msgspec
from msgspec.structs import replace

from schedwatch.model.hostlist import expand, fold
from schedwatch.model.notice import Notice
from schedwatch.model.words import clip

# Standard Webhooks advises 20 KB. The rest is left for a webhook's `url`.
MAX_NOTICE_BYTES = 19_000
_LIST_CHARACTERS = 4000


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))


def _first_of(hostlist: str) -> str:
    """As many of its nodes as fit, still as a host list."""
    names = expand(hostlist)
    while _size(hostlist) > _LIST_CHARACTERS:
        names = names[: len(names) * _LIST_CHARACTERS * 9 // (10 * _size(hostlist))]
        hostlist = fold(names)
    return hostlist


def within_limit(notice: Notice) -> Notice:
    """Cuts what programs read before what people read: host lists, then evidence, then the longest details."""
    if _size(notice) <= MAX_NOTICE_BYTES:
        return notice
    nodes, new_nodes = _first_of(notice.nodes), _first_of(notice.new_nodes)
    notice = replace(notice, nodes=nodes, new_nodes=new_nodes, evidence=dict(notice.evidence), truncated=True)
    while notice.evidence and _size(notice) > MAX_NOTICE_BYTES:
        del notice.evidence[max(notice.evidence, key=lambda key: _size(notice.evidence[key]))]
    width = 600
    while width > 1 and _size(notice) > MAX_NOTICE_BYTES:
        width //= 2
        notice = replace(notice, details=tuple(clip(line, width) for line in notice.details))
    return notice

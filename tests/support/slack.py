"""Slack, as far as its documentation describes it: the limits on a message, and on how often one may come."""

import json
import re

from tests.support.http import Server


def texts(message):
    found = [("text", message["text"])]
    for block in message.get("blocks", ()):
        for part in [block["text"]] if "text" in block else block.get("elements", ()):
            found.append((block["type"], part["text"]))
    return found


def words(message):
    return "\n".join(text for _, text in texts(message))


def fault_in(message):
    limits = {"text": 4000, "header": 150, "section": 3000, "context": 3000}
    blocks = message.get("blocks", ())
    if len(blocks) > 50 or any(not 0 < len(text) <= limits[kind] for kind, text in texts(message)):
        return "invalid_blocks"
    return "msg_blocks_too_long" if len(json.dumps(blocks, ensure_ascii=False)) > 13000 else None


def pings(message):
    """Whether Slack would notify anyone, or make a link, because of this message."""
    parsed = [
        part for block in message.get("blocks", ()) for part in [block.get("text", {}), *block.get("elements", ())]
    ]
    loose = any(part.get("type") == "mrkdwn" and not part.get("verbatim") for part in parsed)
    return loose or bool(message.get("link_names")) or bool(re.search(r"<[!@#h]", words(message)))


class Slack(Server):
    def __init__(self):
        self.messages, self.throttled = [], 0
        self._last = 0
        super().__init__()

    def answer(self, request):
        if request.at - self._last < 0.95:
            self.throttled += 1
            return 429, b"rate_limited", {"Retry-After": 1}
        self._last = request.at
        if fault := fault_in(request.json):
            return 400, fault.encode()
        self.messages.append(request.json)
        return 200, b"ok"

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


def pings(message, but="\0"):
    """Whether Slack would notify anyone, or make a link, because of this message."""
    parsed = [
        part for block in message.get("blocks", ()) for part in [block.get("text", {}), *block.get("elements", ())]
    ]
    loose = any(part.get("type") == "mrkdwn" and not part.get("verbatim") for part in parsed)
    return (
        loose
        or bool(message.get("link_names"))
        or bool(re.search(r"<(?!!date\^\d+\^)[!@#h]", words(message).replace(but, "")))
    )


class Slack(Server):
    def __init__(self, second=1.0):
        self.messages, self.throttled = [], 0
        self._last, self._gap = 0, 0.95 * second
        super().__init__()

    def answer(self, request):
        if request.at - self._last < self._gap:
            self.throttled += 1
            return 429, b"rate_limited", {"Retry-After": 1}
        self._last = request.at
        if fault := fault_in(request.json):
            return 400, fault.encode()
        self.messages.append(request.json)
        return 200, b"ok"


class SlackApi(Server):
    """The Web API, which can fail with a 200. Its limits are per method, and a test may shrink them."""

    def __init__(self, token="xoxb-hunter2", second=1.0):
        # By ts, each message as it stands now.
        self.messages, self.edits, self.throttled, self.fail_with = {}, 0, 0, []
        self._token, self._last = token, {}
        self._gaps = {"/chat.postMessage": 0.95 * second, "/chat.update": 1.15 * second}
        super().__init__()

    @property
    def posts(self):
        return [message for message in self.messages.values() if "thread_ts" not in message]

    def thread(self, post):
        return [message for message in self.messages.values() if message.get("thread_ts") == post["ts"]]

    def answer(self, request):
        if request.at - self._last.get(request.path, 0) < self._gaps[request.path]:
            self.throttled += 1
            return 429, {"ok": False, "error": "ratelimited"}, {"Retry-After": 1}
        self._last[request.path], message = request.at, request.json
        editing = request.path == "/chat.update"
        faults = (
            self.fail_with and self.fail_with.pop(0),
            request.headers["Authorization"] != f"Bearer {self._token}" and "invalid_auth",
            # An edit needs the channel's id; its name will not do.
            message["channel"] not in (("C1",) if editing else ("C1", "#ops")) and "channel_not_found",
            editing and message["ts"] not in self.messages and "message_not_found",
            fault_in(message),
        )
        if fault := next(filter(None, faults), None):
            return 200, {"ok": False, "error": fault}
        ts = message["ts"] if editing else f"1700000000.{len(self.requests):06}"
        self.messages[ts], self.edits = message | {"ts": ts}, self.edits + editing
        return 200, {"ok": True, "channel": "C1", "ts": ts}

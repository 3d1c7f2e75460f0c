"""The JSON Schema of a line, generated from the structs that read it."""

from typing import Any

import msgspec

from schedwatch.ingest.schedulers.feed.format import Line
from schedwatch.model.observation import Job, Node, Queue
from schedwatch.model.reasons import SENTENCES

_RECORDS = {"nodes": (Node, "name"), "queues": (Queue, "name"), "jobs": (Job, "id")}


def line_schema() -> dict[str, Any]:
    _, parts = msgspec.json.schema_components([Line, Node, Queue, Job], ref_template="#/$defs/{name}")
    line = parts.pop("Line")
    for collection, (kind, key) in _RECORDS.items():
        line["properties"][collection]["items"] = {"$ref": f"#/$defs/{kind.__name__}"}
        # A record may be a change to one that is known, so only its key is required.
        parts[kind.__name__]["required"] = [key]
    del parts["Job"]["properties"]["reason"]
    reason = parts.pop("Reason")["properties"]
    del reason["code"]
    name = {"type": "string", "examples": list(SENTENCES)}
    parts["Job"]["properties"]["pending_reason"] = {
        "description": "An object, or that object encoded as a JSON string.",
        "type": ["object", "string", "null"],
        "properties": {"main_reason_name": name, **reason},
    }
    return {**line, "$defs": parts}

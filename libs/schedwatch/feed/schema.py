"""The JSON Schema of a line, generated from the structs that read it."""

from typing import Any

import msgspec

from schedwatch.feed.format import Line
from schedwatch.feed.records import KEY_FIELD, KINDS
from schedwatch.model.observation import Job, Node, Queue, Reservation
from schedwatch.model.reasons import SENTENCES
from schedwatch.model.records import Amount
from schedwatch.model.scheduler_health import SchedulerHealth


def line_schema() -> dict[str, Any]:
    kinds = [Line, Node, Queue, Job, Reservation, SchedulerHealth]
    _, parts = msgspec.json.schema_components(kinds, ref_template="#/$defs/{name}")
    line = parts.pop("Line")
    for collection, kind in KINDS.items():
        line["properties"][collection]["items"] = {"$ref": f"#/$defs/{kind.__name__}"}
        # A record may be a change to one that is known, so only its key is required.
        parts[kind.__name__]["required"] = [KEY_FIELD[kind]]
    line["properties"]["reservations"]["anyOf"][0]["items"] = {"$ref": "#/$defs/Reservation"}
    line["properties"]["diagnostics"]["anyOf"][0]["additionalProperties"] = msgspec.json.schema(Amount)
    line["properties"]["health"]["anyOf"][0] = {"$ref": "#/$defs/SchedulerHealth"}
    del parts["Job"]["properties"]["reason"]
    reason = parts.pop("Reason")["properties"]
    del reason["code"]
    name = {"type": "string", "examples": list(SENTENCES)}
    parts["Job"]["properties"]["pending_reason"] = {
        "description": "An object, that object encoded as a JSON string, or its name alone.",
        "type": ["object", "string", "null"],
        "properties": {"main_reason_name": name, **reason},
    }
    return {**line, "$defs": parts}

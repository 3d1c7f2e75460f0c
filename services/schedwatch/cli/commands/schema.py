import json

import msgspec

from schedwatch.feed.schema import line_schema
from schedwatch.model.notice import Notice


def schema(*, format: str) -> int:
    content = line_schema() if format == "feed" else msgspec.json.schema(Notice)
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **content}, indent=2))
    return 0

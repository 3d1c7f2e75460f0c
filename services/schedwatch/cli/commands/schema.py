import json
from argparse import Namespace

import msgspec

from schedwatch.feed.schema import line_schema
from schedwatch.model.notice import Notice


def schema(arguments: Namespace) -> int:
    content = line_schema() if arguments.format == "feed" else msgspec.json.schema(Notice)
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **content}, indent=2))
    return 0

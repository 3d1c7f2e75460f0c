import json
from typing import Literal


def schema(format: Literal["feed", "notice"], /) -> None:
    """Print the JSON Schema of a feed line or of a notice.

    Example: schedwatch schema feed
    """
    import msgspec

    from schedwatch.feed import line_schema
    from schedwatch.model.notice import Notice

    content = line_schema() if format == "feed" else msgspec.json.schema(Notice)
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **content}, indent=2))

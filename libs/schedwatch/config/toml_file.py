"""Reads a TOML file. An error says what is wrong on which line, and never quotes the line: it may hold a secret."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from schedwatch.model.errors import ConfigError
from schedwatch.model.scrubbing import HIDDEN, may_quote

_MAX_CHARACTERS = 16 * 2**20

# What the faulty line looks like, and the slip behind it. The first that fits is named.
_SLIPS = {
    r"\s*(```|~~~)": "that line is a Markdown code fence; remove it",
    r"[^\"'#]*[\u2018\u2019\u201c-\u201e]|[^\"#]*\"[^\"]*[\u201c\u201d]\s*$": "its quotes are curly; retype them",
    r"\s*(- )?[\w-]+:(\s|$)": 'that line looks like YAML; write key = "value"',
    r"\s*(;|//)": "a comment starts with #",
    r"[^=]*=\s*(\$|\{\{|<)": "that line holds a placeholder, and nothing fills those in",
    r"[^=]*=\s*(?!true|false)(?i:true|false|yes|no|on|off)\s*(#|$)": "write true or false, in lower case",
    r"[^=]*=\s*(#|$)": "that key has no value",
    r"[^=]*=\s*(?!(true|false|[\d._]+)\s*(#|$))[^\s\"'\[{]": 'text and durations need quotes, as in "30s"',
    r"[^=]*=[^\"']*\"[^\"]*\\[^\"\\]": "between double quotes, a backslash starts an escape; use single quotes",
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(_MAX_CHARACTERS + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > _MAX_CHARACTERS:
        raise ConfigError(f"{path}: it is larger than {_MAX_CHARACTERS >> 20} MiB, which is the limit")
    if undecodable := re.search(r"[\x00\udc80-\udcff]", text):
        line = text.count("\n", 0, undecodable.start()) + 1
        raise ConfigError(f"{path}, line {line}: it is not UTF-8; save it in that encoding")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {_explain(str(error), text)}") from None


def _explain(message: str, text: str) -> str:
    # The parser quotes keys.
    message = re.sub(r"'([^']*)'", lambda key: key[0] if may_quote(key[1]) else HIDDEN, message)
    if not (place := re.search(r"\(at line (\d+), column (\d+)\)$", message)):
        return message
    line = text.split("\n")[int(place[1]) - 1]
    if message.startswith(("Cannot overwrite", "Cannot declare")):
        return f"{message}; that key or table is given twice"
    if not (char := line[int(place[2]) - 1 :][:1]).isprintable():
        name = unicodedata.name(char, "control character").lower()
        return f"{message}; there is an invisible character there, U+{ord(char):04X} ({name}); retype it"
    return next((f"{message}; {slip}" for pattern, slip in _SLIPS.items() if re.match(pattern, line[:1000])), message)

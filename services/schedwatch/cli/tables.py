"""Turns one TOML table into settings, with errors that name the key."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import fields

from schedwatch.model.errors import ConfigError
from schedwatch.model.settings import Duration, Secret, Settings

SettingsT = TypeVar("SettingsT", bound=Settings)
Table = Mapping[str, Any]

_AT_KEY = re.compile(r"(.*) - at `\$\.(\w+).*`", re.DOTALL)
_TOML_WORDS = {"`str`": "a quoted string", "`int`": "a whole number", "`float`": "a number"} | {
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}


def key_path(where: str, key: str) -> str:
    return f"{where}.{key}" if where else key


def nearest(word: str, choices: Collection[str]) -> str:
    """The advice for a word that is not among the choices."""
    close = get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    return f"did you mean {close[0]}?" if close else f"use one of: {', '.join(sorted(choices))}"


def require_known_keys(table: Table, known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise ConfigError(f"unknown key {key_path(where, key)}; {nearest(key, known)}")


def require_table(value: object, where: str) -> Table:
    if not isinstance(value, dict):
        raise ConfigError(f"{where} must be a table, written [{where}]")
    return value


def _secret_keys(kind: type[Settings]) -> list[str]:
    return [field.name for field in fields(kind) if Secret in (field.type, *get_args(field.type))]


def keys_of(kind: type[Settings]) -> list[str]:
    secrets = [f"{name}{suffix}" for name in _secret_keys(kind) for suffix in ("_env", "_file")]
    return [*kind.__struct_fields__, *secrets]


def read_table(
    table: Table, kind: type[SettingsT], where: str, folder: Path, *, also: Collection[str] = ()
) -> SettingsT:
    """Paths are relative to `folder`. The keys in `also` are allowed, and left to the caller."""
    require_known_keys(table, [*keys_of(kind), *also], where)
    values = {key: value for key, value in table.items() if key not in also}
    for name in _secret_keys(kind):
        if secret := _take_secret(values, name, where, folder):
            values[name] = secret

    def decode(wanted: type, value: Any) -> Any:
        if wanted is Secret:
            return value
        if wanted is Duration:
            return Duration.parse(value)
        if not isinstance(value, str):
            raise ValueError("expected a quoted string")
        if wanted is Path:
            return folder / Path(value).expanduser()
        try:
            return re.compile(value, re.IGNORECASE)
        except re.error as error:
            raise ValueError(f"{value!r} is not a regular expression ({error})") from None

    try:
        return msgspec.convert(values, kind, dec_hook=decode)
    except msgspec.ValidationError as error:
        raise ConfigError(_explain(str(error), kind, where)) from None


def _take_secret(values: dict[str, Any], name: str, where: str, folder: Path) -> Secret | None:
    given = {key: values.pop(key) for key in (name, f"{name}_env", f"{name}_file") if key in values}
    if len(given) > 1:
        raise ConfigError(f"{where or 'the file'} has {' and '.join(given)}; keep one")
    for key, value in given.items():
        path = key_path(where, key)
        if key == name and isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = " ".join(value)
        if not isinstance(value, str) or not value:
            raise ConfigError(f"{path}: expected a quoted string that is not empty")
        if key == name:
            return Secret(path, value=value)
        if key.endswith("_file"):
            return Secret(path, file=folder / Path(value).expanduser())
        if not re.fullmatch(r"[A-Za-z_]\w{0,63}", value) or value.startswith("whsec_"):
            raise ConfigError(f"{path} must be the name of an environment variable; for a value, use {name}")
        return Secret(path, env=value)
    return None


def _explain(message: str, kind: type[Settings], where: str) -> str:
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        return f"{where} needs the key {missing[1]}"
    if at_key := _AT_KEY.fullmatch(message):
        message, where = at_key[1], key_path(where, at_key[2])
        if message.startswith("Invalid enum value"):
            wanted = next(field.type for field in fields(kind) if field.name == at_key[2])
            message = f"{message.replace('Invalid enum value', 'unknown value')}; use one of: {_choices(wanted)}"
    for term, words in _TOML_WORDS.items():
        message = message.replace(term, words)
    return (f"{where}: " if where else "") + message[0].lower() + message[1:]


def _choices(wanted: Any) -> str:
    return ", ".join(get_args(wanted)) if get_origin(wanted) is Literal else _choices(get_args(wanted)[0])
